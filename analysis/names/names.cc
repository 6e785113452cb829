#include "kmem/analysis/names/names.h"

#include <map>
#include <set>

#include "kmem/analysis/names/kernel_names.h"
#include "kmem/analysis/names/missing_names.h"
#include "kmem/analysis/names/user_names.h"
#include "kmem/format/text.h"
#include "kmem/reader/capture.h"
#include "kmem/symbolizer/elf/demangle.h"

namespace kmem {
namespace {

Location StartOf(const ElfSymbol& symbol, const WantedBinary& binary) {
  Location location{.symbol = symbol.name,
                    .offset = 0,
                    .object = binary.path,
                    .in_module = binary.kind == ObjectKind::kModule,
                    .object_id = binary.id,
                    .object_address = symbol.address,
                    .is_placed = true};
  location.in_kernel = location.in_module || binary.kind == ObjectKind::kKernel;
  if (location.in_module) location.object = binary.module;
  if (binary.kind == ObjectKind::kKernel) {
    location.object = kKernelObject;
    location.object_id = {};
  }
  return location;
}

}  // namespace

struct Names::State {
  State(Capture& capture, const SymbolSources& sources)
      : binaries(std::in_place, capture, sources),
        kernel(capture, *binaries, sources),
        user(std::in_place, capture.history(), *binaries, unnamed) {}
  State(const std::vector<SymbolListing>& listings, const History& history)
      : kernel(listings, history) {}

  // Also gives the texts a home that a live view's growing listings cannot move.
  Location Finish(Location location) {
    location.object = Intern(location.object);
    if (location.symbol.empty()) return location;
    auto known = demangled.find(location.symbol);
    if (known == demangled.end()) {
      known = demangled.emplace(location.symbol, Demangle(location.symbol)).first;
    }
    location.linker_symbol = known->first;
    location.symbol = known->second;
    return location;
  }

  std::string_view Intern(std::string_view text) {
    const auto known = objects.find(text);
    return known != objects.end() ? *known : *objects.emplace(text).first;
  }

  BinaryStore::Binary* BinaryOf(const Location& location) {
    if (!binaries) return nullptr;
    return location.in_kernel ? &kernel.BinaryOf(location) : user->BinaryOf(location);
  }

  void CountLacking(Need need, const Location& location, std::string_view remedy) {
    if (const BinaryStore::Binary* binary = BinaryOf(location)) {
      (need == Need::kCode ? without_code : without_line)
          .Add(InBinary(binary->wanted(), remedy),
               location.object_address.value_or(location.address));
    }
  }

  MissingNames unnamed, without_line, without_code;
  std::optional<BinaryStore> binaries;  // Empty in a live view, as `user` is.
  KernelNames kernel;
  std::optional<UserNames> user;
  std::map<std::string, std::string, std::less<>> demangled;
  std::set<std::string, std::less<>> objects;
};

Names::Names(Capture& capture, const SymbolSources& sources)
    : state_(std::make_unique<State>(capture, sources)) {}

Names::Names(const std::vector<SymbolListing>& listings, const History& history)
    : state_(std::make_unique<State>(listings, history)) {}

Names::~Names() = default;

Location Names::Kernel(uint64_t address, uint64_t time_ns, Use use) {
  const Location location = state_->kernel.Find(address, time_ns, use, false);
  if (location.symbol.empty()) state_->unnamed.Add(state_->kernel.Remedy(location), address);
  return state_->Finish(location);
}

Location Names::KernelData(uint64_t address, uint64_t time_ns) {
  return state_->Finish(state_->kernel.Find(address, time_ns, Use::kExact, true));
}

Location Names::User(int32_t pid, uint64_t address, uint64_t time_ns, Use use) {
  if (!state_->user) return {.address = address};
  return state_->Finish(state_->user->Code(pid, address, time_ns, use));
}

Location Names::UserData(int32_t pid, uint64_t address, uint64_t time_ns) {
  if (!state_->user) return {.address = address};
  return state_->Finish(state_->user->Data(pid, address, time_ns));
}

std::optional<BinaryPlace> Names::FindInBinary(const Location& location, Need need) {
  BinaryStore::Binary* binary = state_->BinaryOf(location);
  if (binary == nullptr || (location.in_kernel && location.symbol.empty())) return std::nullopt;
  BinaryStore& binaries = *state_->binaries;
  const ElfFile* file = need == Need::kCode ? binaries.Code(*binary) : binaries.Lines(*binary);
  if (file == nullptr) {
    std::string_view remedy = need == Need::kCode
                                  ? "give it with --symfs or --buildid-dir"
                                  : "give its debug file with --symfs or --buildid-dir";
    if (binary->wanted().kind == ObjectKind::kKernel) {
      remedy = need == Need::kCode ? "give its vmlinux with -k"
                                   : "give a vmlinux with debug information with -k";
    }
    state_->CountLacking(need, location, remedy);
    return std::nullopt;
  }
  std::optional<uint64_t> address = location.is_placed ? location.object_address : std::nullopt;
  if (location.in_kernel && !address) address = state_->kernel.AddressInBinary(location);
  if (address) return BinaryPlace{file, *address, binaries.Symbols(*binary)};
  state_->CountLacking(need, location, "not found in its file");
  return std::nullopt;
}

void Names::CountWithoutLine(const Location& location) {
  state_->CountLacking(Need::kLines, location, "its debug information does not cover them");
}

void Names::NoteUnusable(std::string message) {
  if (state_->binaries) state_->binaries->Refuse(std::move(message));
}

std::vector<Location> Names::FindFunctions(std::string_view name) {
  if (!state_->binaries) return {};
  // A mangled name has the last part of the name in it, which spares demangling all the others.
  std::string_view last_part = name.substr(0, name.find_first_of("(<"));
  last_part = last_part.substr(last_part.find_last_of(": ~") + 1);
  std::vector<Location> found;
  for (BinaryStore::Binary* binary : state_->binaries->All()) {
    const ElfSymbols* symbols = state_->binaries->Symbols(*binary);
    for (const ElfSymbol& symbol : symbols != nullptr ? symbols->all() : std::span<ElfSymbol>()) {
      if (!symbol.is_code || symbol.name.find(last_part) == std::string_view::npos) continue;
      if (symbol.name != name && !NamesFunction(name, Demangle(symbol.name))) continue;
      found.push_back(state_->Finish(StartOf(symbol, binary->wanted())));
    }
  }
  return found;
}

void Names::set_downloader(Downloader downloader) {
  if (state_->binaries) state_->binaries->set_downloader(std::move(downloader));
}

std::vector<Notice> Names::notices() const {
  std::vector<Notice> all = state_->kernel.notices();
  if (state_->binaries) {
    for (Notice& notice : state_->binaries->notices()) all.push_back(std::move(notice));
  }
  for (const std::optional<Notice>& summary :
       {state_->without_code.Summary("no_code", "no instructions"),
        state_->without_line.Summary("no_lines", "no source line"),
        state_->unnamed.Summary("unnamed", "no name")}) {
    if (summary) all.push_back(*summary);
  }
  return all;
}

std::string FormatLocation(const Location& location, uint64_t address) {
  if (location.symbol.empty()) return Hex(address);
  std::string text(location.symbol);
  if (location.offset) text += "+" + Hex(*location.offset);
  return text;
}

bool NamesFunction(std::string_view name, std::string_view symbol) {
  return !name.empty() && symbol.starts_with(name) &&
         (symbol.size() == name.size() || symbol[name.size()] == '.' || symbol[name.size()] == '(');
}

}  // namespace kmem
