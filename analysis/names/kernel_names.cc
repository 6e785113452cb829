#include "kmem/analysis/names/kernel_names.h"

#include <elf.h>

#include "kmem/analysis/names/missing_names.h"
#include "kmem/format/proc_modules.h"
#include "kmem/reader/capture.h"
#include "kmem/symbolizer/elf/kallsyms_fit.h"

namespace kmem {
namespace {

constexpr uint64_t kFunctionPaddingBytes = 64;  // kallsyms counts it as part of a function.

}  // namespace

KernelNames::KernelNames(Capture& capture, BinaryStore& binaries, const SymbolSources& sources)
    : capture_(&capture), binaries_(&binaries), excerpts_(capture), history_(capture.history()) {
  if (!sources.kallsyms.empty()) {
    if (std::optional<KernelSymbols> symbols = FitKallsyms(
            ReadKallsyms(sources.kallsyms), capture.facts().target, sources.kallsyms, notices_)) {
      named_listing_.push_back({0, std::move(*symbols)});
    }
  }
  if (!sources.modules.empty()) listed_modules_ = ReadModuleList(sources.modules, notices_);
  // The user should hear of a wrong vmlinux even if the report turns out not to need it.
  if (!sources.vmlinux.empty()) binaries.CheckVmlinux(Vmlinux());
}

KernelNames::KernelNames(const std::vector<SymbolListing>& listings, const History& history)
    : listings_(&listings), history_(history), listed_modules_(std::in_place) {}

std::span<const SymbolListing> KernelNames::Listings() {
  if (listings_ == nullptr) listings_ = &capture_->DistinctSymbols();
  return *listings_;
}

Location KernelNames::Find(uint64_t address, uint64_t time_ns, Names::Use use, bool is_data) {
  Location location{.address = address,
                    .in_kernel = true,
                    .is_return_address = use == Names::Use::kReturnAddress,
                    .is_sample = use == Names::Use::kSample};
  ListingQuery query{address - (location.is_return_address ? 1 : 0), time_ns, nullptr, is_data};
  std::optional<KernelSymbol> symbol;
  if (IsStandInAddress(address)) {
    symbol = FindStandIn(Listings(), address);
  } else {
    query.module = FindModule(query.address, time_ns);
    symbol = FindSymbol(query);
  }
  if (symbol) {
    location.symbol = symbol->name;
    location.object = symbol->module;
    if (!IsStandInAddress(address) || address - symbol->address != kStandInUnknownOffset) {
      location.offset = address - symbol->address;
    }
  }
  if (query.module != nullptr && (!symbol || symbol->module == query.module->name)) {
    location.object = query.module->name;
    // A live view's history is compacted as it goes, so nothing may point into it.
    if (capture_ != nullptr) location.object_id = query.module->object_id;
  }
  location.in_module = !location.object.empty();
  if (!location.in_module && (symbol || !is_data)) location.object = kKernelObject;
  return location;
}

std::optional<KernelSymbol> KernelNames::FindSymbol(const ListingQuery& query) {
  // A System.map lists per-CPU variables by their small offsets, which are no addresses.
  constexpr uint64_t kLowestKernelData = 1 << 20;
  if (query.is_data && query.address < kLowestKernelData) return std::nullopt;
  std::optional<KernelSymbol> symbol;
  if (listings_ == nullptr && excerpts_) symbol = excerpts_->Find(query);
  if (!symbol) symbol = FindListedSymbol(Listings(), history_, query);
  if (symbol || capture_ == nullptr) return symbol;
  if (query.module != nullptr) {
    symbol = FindInModuleFile(query);
  } else if (query.is_data || !ListsKernel(Listings())) {
    symbol = FindInVmlinux(query);
  }
  return symbol ? symbol : FindListedSymbol(named_listing_, history_, query);
}

std::optional<KernelSymbol> KernelNames::FindInModuleFile(const ListingQuery& query) {
  BinaryStore::Binary& binary = binaries_->Get(WantedModule(*query.module));
  const ElfFile* file = binaries_->Headers(binary);
  const uint64_t offset = query.address - query.module->address;
  if (file == nullptr || offset >= file->placed_code_size()) return std::nullopt;
  // s390 puts tables before a module's code. We and perf record where that starts, if /sys tells.
  if (file->machine() == EM_S390 && query.module->address % 4096 == 0) return std::nullopt;
  const ElfSymbol* symbol = binaries_->Symbols(binary)->At(offset);
  if (symbol == nullptr) return std::nullopt;
  return KernelSymbol{query.module->address + symbol->address, 't', symbol->name,
                      query.module->name};
}

std::optional<KernelSymbol> KernelNames::FindInVmlinux(const ListingQuery& query) {
  const std::optional<uint64_t> slide = Slide();
  const ElfSymbol* symbol =
      slide ? binaries_->Symbols(Vmlinux())->At(query.address - *slide) : nullptr;
  if (symbol == nullptr) return std::nullopt;
  return KernelSymbol{symbol->address + *slide, 't', symbol->name};
}

BinaryStore::Binary& KernelNames::Vmlinux() {
  return binaries_->Get(WantedKernel(capture_->facts().target));
}

std::optional<TextAnchor> KernelNames::Anchor() {
  if (const std::optional<TextAnchor>& anchor = capture_->facts().target.text_anchor) return anchor;
  for (const std::span<const SymbolListing> listings : {Listings(), {named_listing_}}) {
    for (const SymbolListing& listing : listings) {
      if (const std::optional<uint64_t> address = listing.symbols.AddressOf("_stext")) {
        return TextAnchor{"_stext", *address};
      }
    }
  }
  return std::nullopt;
}

std::optional<uint64_t> KernelNames::Slide() {
  if (slide_) return *slide_;
  slide_.emplace();
  const ElfSymbols* symbols = binaries_->Symbols(Vmlinux());
  if (symbols == nullptr) return std::nullopt;
  if (const std::optional<TextAnchor> anchor = Anchor()) {
    const std::vector<const ElfSymbol*> linked = symbols->Named(anchor->symbol);
    if (linked.size() == 1) return *slide_ = anchor->address - linked.front()->address;
  }
  notices_.push_back({"symbols_refused",
                      "vmlinux names no address, because the recording does not say where KASLR "
                      "put it; give that boot's --kallsyms, or System.map if KASLR was off"});
  return std::nullopt;
}

// `add --modules` leaves its list as a snapshot, because history cannot be added to the past.
std::span<const ModuleLoad> KernelNames::ListedModules() {
  if (listed_modules_) return *listed_modules_;
  listed_modules_.emplace();
  if (!history_.modules().empty()) return {};
  for (const Snapshot& snapshot : capture_->OuterSnapshots()) {
    const std::string* text = snapshot.Find("modules");
    try {
      if (text != nullptr) listed_modules_ = ParseProcModules(*text).modules;
    } catch (const Error& error) {
      notices_.push_back({"symbols_refused", capture_->name() + ": modules: " + error.what()});
    }
  }
  return *listed_modules_;
}

const ModuleLoad* KernelNames::FindModule(uint64_t address, uint64_t time_ns) {
  if (const History::LoadedModule* loaded = history_.FindModule(address, time_ns)) {
    return &loaded->module;
  }
  const ModuleLoad* found = nullptr;
  for (const ModuleLoad& module : ListedModules()) {
    if (address - module.address < module.size) found = &module;
  }
  return found;
}

// The load that holds the address, or else any load of that module.
const ModuleLoad* KernelNames::ModuleOf(const Location& location) {
  const ModuleLoad* found = nullptr;
  const auto consider = [&](const ModuleLoad& module) {
    if (module.name != location.object) return;
    if (!location.object_id.empty() && module.object_id != location.object_id) return;
    if (found == nullptr || location.address - module.address < module.size) found = &module;
  };
  for (const ModuleLoad& module : ListedModules()) consider(module);
  for (const History::LoadedModule* loaded : history_.modules()) consider(loaded->module);
  return found;
}

BinaryStore::Binary& KernelNames::BinaryOf(const Location& location) {
  if (!location.in_module) return Vmlinux();
  const ModuleLoad* module = ModuleOf(location);
  return binaries_->Get(
      WantedModule(module != nullptr ? *module : ModuleLoad{std::string(location.object)}));
}

std::optional<uint64_t> KernelNames::AddressInBinary(const Location& location) {
  BinaryStore::Binary& binary = BinaryOf(location);
  const ElfSymbols* symbols = binaries_->Symbols(binary);
  if (symbols == nullptr || !location.offset) return std::nullopt;
  // By name where that is enough: it needs no address, and holds for any layout of a module.
  std::vector<const ElfSymbol*> named = symbols->Named(location.linker_symbol);
  // In the first ppc64 ABI kallsyms calls a function's code ".name".
  if (named.empty() && location.linker_symbol.starts_with('.')) {
    named = symbols->Named(location.linker_symbol.substr(1));
  }
  if (named.size() == 1) {
    if (*location.offset > named.front()->size + kFunctionPaddingBytes) return std::nullopt;
    return named.front()->address + *location.offset;
  }
  if (IsStandInAddress(location.address)) return std::nullopt;
  const ModuleLoad* module = location.in_module ? ModuleOf(location) : nullptr;
  std::optional<uint64_t> bias = location.in_module ? std::nullopt : Slide();
  if (module != nullptr) bias = module->address;
  for (const ElfSymbol* candidate : named) {
    if (bias && candidate->address + *bias + *location.offset == location.address) {
      return location.address - *bias;
    }
  }
  return std::nullopt;
}

std::string KernelNames::Remedy(const Location& location) {
  if (capture_ == nullptr) return "in the kernel (/proc/kallsyms does not name them)";
  const std::vector<Notice>& notes = capture_->facts().recording.notices;
  if (std::any_of(notes.begin(), notes.end(), [](auto& note) { return note.kind == "redacted"; })) {
    return "in the kernel (the capture had no names for them when it was redacted)";
  }
  if (location.in_module) {
    return InBinary(BinaryOf(location).wanted(),
                    "give that boot's --kallsyms, or its .ko with --symfs");
  }
  if (ListsKernel(Listings()) || !named_listing_.empty() || Slide()) {
    return "in no known kernel function or module (generated code, stale frames, or a module "
           "that only that boot's --kallsyms would name)";
  }
  return InBinary(Vmlinux().wanted(), "give its --kallsyms, or its vmlinux with -k");
}

}  // namespace kmem
