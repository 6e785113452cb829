#include "kmem/cli/redact/code_map.h"

#include <algorithm>

#include "kmem/cli/redact/allow_list.h"
#include "kmem/format/proc_modules.h"

namespace kmem {
namespace {

// No kernel has code there, so a kallsyms that is given later names nothing wrongly.
constexpr uint64_t kUnnamedCodeBase = uint64_t{0x7ffc} << 48;
constexpr uint64_t kModulesBase = uint64_t{0x7ff0} << 48;
// A size that an importer had to guess may reach to the top of memory, and so tell the address.
constexpr uint64_t kLargestModuleBytes = uint64_t{1} << 27;
constexpr size_t kMostFunctions = size_t{1} << 24;

// As KernelNames does, where history has no modules.
void AppendListedModules(Capture& capture, std::vector<History::LoadedModule>& modules) {
  for (const Snapshot& snapshot : capture.OuterSnapshots()) {
    const std::string* text = snapshot.Find("modules");
    if (text == nullptr) continue;
    try {
      const ProcModules listed = ParseProcModules(*text);
      modules.clear();
      for (const ModuleLoad& module : listed.modules) modules.push_back({module});
    } catch (const Error&) {
      continue;  // It names nothing in the original either.
    }
  }
}

}  // namespace

CodeMap::CodeMap(Capture& capture)
    : capture_(capture), binaries_(capture, {}), names_(capture, binaries_, {}) {
  for (const History::LoadedModule* loaded : capture.history().modules()) {
    modules_.push_back(*loaded);
  }
  if (modules_.empty()) AppendListedModules(capture, modules_);
  // They came in the order of their addresses, which is not to show.
  std::multimap<std::string, History::LoadedModule> by_name;
  for (History::LoadedModule& loaded : modules_) {
    loaded.module.size = std::min(loaded.module.size, kLargestModuleBytes);
    if (loaded.from_ns != loaded.until_ns) by_name.emplace(loaded.module.name, loaded);
  }
  modules_.clear();
  for (auto& [name, loaded] : by_name) modules_.push_back(std::move(loaded));
}

// The place within a page is not random, and on s390 it tells whether a module's file fits.
uint64_t CodeMap::NewAddressOfModule(size_t index) const {
  return kModulesBase + 2 * kLargestModuleBytes * index + modules_[index].module.address % 4096;
}

uint64_t CodeMap::Map(uint64_t address, uint64_t time_ns, Names::Use use) {
  if (address == 0) return 0;
  if (time_ns < known_from_ns_ || time_ns >= known_until_ns_) {
    for (auto& known : known_) known.clear();
    known_from_ns_ = time_ns;
    known_until_ns_ = capture_.history().NextModuleChange(time_ns);
  }
  uint64_t& mapped = known_[use == Names::Use::kReturnAddress ? 1 : 0][address];
  if (mapped == 0) mapped = Resolve(address, time_ns, use);
  return mapped;
}

uint64_t CodeMap::Resolve(uint64_t address, uint64_t time_ns, Names::Use use) {
  const Location at = names_.Find(address, time_ns, use, false);
  if (!at.symbol.empty()) {
    const uint64_t offset = at.offset.value_or(kStandInUnknownOffset);
    return StandInAddress(
        NumberOf({address - offset, 't', at.symbol, at.in_module ? at.object : std::string_view()}),
        std::min(offset, kStandInUnknownOffset));
  }
  // The offset in its module is no secret, and lets the module's file name it later.
  for (size_t i = 0; at.in_module && i < modules_.size(); ++i) {
    const History::LoadedModule& loaded = modules_[i];
    const uint64_t offset = address - loaded.module.address;
    if (loaded.module.name == at.object && offset <= loaded.module.size &&
        time_ns >= loaded.from_ns && time_ns < loaded.until_ns) {
      return NewAddressOfModule(i) + offset;
    }
  }
  return MapUnnamed(address);
}

uint64_t CodeMap::MapUnnamed(uint64_t address) {
  uint64_t& mapped = unnamed_[address];
  if (mapped == 0) mapped = kUnnamedCodeBase + uint64_t{16} * unnamed_.size();
  return mapped;
}

uint32_t CodeMap::NumberOf(const KernelSymbol& symbol) {
  std::string line;
  AppendSymbolLine(line, symbol);
  size_t& number = functions_[line];
  if (number == 0) {
    number = functions_.size();
    if (number >= kMostFunctions) {
      throw Error(capture_.name() + ": names too many functions; redact a part with --time");
    }
    AppendSymbolLine(listing_, {StandInAddress(static_cast<uint32_t>(number), 0), symbol.type,
                                symbol.name, symbol.module});
  }
  return static_cast<uint32_t>(number);
}

void CodeMap::AppendModuleRecords(const Keep& keep, StandIns& stand_ins,
                                  std::vector<HistoryRecord>& records) const {
  // Unloads first, so that one does not undo a load of the same time.
  for (const History::LoadedModule& loaded : modules_) {
    if (loaded.until_ns == UINT64_MAX) continue;
    records.push_back({loaded.until_ns, ModuleUnload{loaded.module.name}});
  }
  for (size_t i = 0; i < modules_.size(); ++i) {
    const ModuleLoad& old = modules_[i].module;
    const std::string path = stand_ins.FileOf(old.path);
    records.push_back({modules_[i].from_ns,
                       ModuleLoad{old.name, NewAddressOfModule(i), old.size, keep.paths ? path : "",
                                  HasOnly(old.object_id, ":") ? old.object_id : ""}});
  }
}

SymbolListing CodeMap::MakeListing() {
  // It tells DeadCgroups whether pages keep a removed cgroup alive.
  constexpr std::string_view kFeature = "lru_reparent_memcg";
  for (const SymbolListing& listing : capture_.DistinctSymbols()) {
    if (const auto address = listing.symbols.AddressOf(kFeature)) {
      NumberOf({*address, 't', kFeature});
    }
  }
  return {0, KernelSymbols::Parse(listing_)};
}

}  // namespace kmem
