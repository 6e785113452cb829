#include "kmem/analysis/names/kernel_listings.h"

#include "kmem/symbolizer/elf/elf_symbols.h"

namespace kmem {
namespace {

// Several times the largest in distribution kernels, and far below the gaps between sections.
constexpr uint64_t kLargestFunctionBytes = 256 << 10;
constexpr uint64_t kLargestVariableBytes = 64 << 20;
// Another module may start on the next page.
constexpr uint64_t kSmallestPageBytes = 4096;

// The linker's names for where something stops. What follows them has no listed symbol.
bool MarksAnEnd(std::string_view name) {
  if (!name.starts_with('_')) return false;
  for (const std::string_view mark : {"_etext", "_einittext", "_edata", "_end", "__bss_stop",
                                      "__init_end", "__init_scratch_end", "__per_cpu_end"}) {
    if (name == mark) return true;
  }
  return name.ends_with("_text_end") || name.starts_with("__end_rodata");
}

// The first alias that is a real name, as the kernel chooses it.
std::optional<KernelSymbol> NearestListed(const KernelSymbols& symbols, uint64_t address) {
  constexpr int kMarksToSkip = 1024;
  for (int step = 0; step < kMarksToSkip; ++step) {
    const std::optional<size_t> first = symbols.IndexAtOrBefore(address);
    if (!first) break;
    const uint64_t start = symbols[*first].address;
    bool ended = false;
    for (size_t at = *first; at < symbols.size() && symbols[at].address == start; ++at) {
      const KernelSymbol symbol = symbols[at];
      if (IsAssemblerMark(symbol.name)) continue;
      if (symbol.type != 'A' && symbol.type != 'a' && !MarksAnEnd(symbol.name)) return symbol;
      ended = true;
    }
    if (ended || start == 0) break;
    address = start - 1;
  }
  return std::nullopt;
}

std::optional<KernelSymbol> NextListed(const KernelSymbols& symbols, uint64_t address) {
  size_t at = symbols.IndexAtOrBefore(address).value_or(0);
  while (at < symbols.size() && symbols[at].address <= address) ++at;
  return at < symbols.size() ? std::optional(symbols[at]) : std::nullopt;
}

bool Reaches(const KernelSymbol& symbol, const KernelSymbols& symbols, const ListingQuery& query) {
  const uint64_t largest = query.is_data ? kLargestVariableBytes : kLargestFunctionBytes;
  const uint64_t offset = query.address - symbol.address;
  if (offset >= largest || IsStandInAddress(symbol.address)) return false;
  if (query.module != nullptr) {
    if (symbol.address < query.module->address) return false;
    if (symbol.module == query.module->name) return true;
  }
  const std::optional<KernelSymbol> next = NextListed(symbols, query.address);
  const uint64_t gap =
      next && next->module == symbol.module ? next->address - symbol.address : UINT64_MAX;
  if (symbol.module.empty()) return gap <= kLargestVariableBytes || offset < kSmallestPageBytes;
  // Since Linux 6.4 a module's code and data lie far apart, with other modules between them.
  return gap <= kLargestFunctionBytes ||
         query.address / kSmallestPageBytes == symbol.address / kSmallestPageBytes;
}

bool WasLoadedAt(const History::LoadedModule& loaded, uint64_t time_ns) {
  return loaded.from_ns <= time_ns && time_ns < loaded.until_ns;
}

uint64_t TimeApart(const History::LoadedModule& loaded, uint64_t time_ns) {
  if (time_ns < loaded.from_ns) return loaded.from_ns - time_ns;
  return time_ns < loaded.until_ns ? 0 : time_ns - loaded.until_ns + 1;
}

// A kallsyms of another boot without KASLR fits the kernel, but has its modules whole pages away.
bool ListsModuleAt(const KernelSymbols& symbols, const ModuleLoad& module) {
  const uint64_t before = module.address - 1;
  if (const std::optional<size_t> index = symbols.IndexAtOrBefore(before)) {
    const KernelSymbol below = symbols[*index];
    if (below.module == module.name && (below.type == 't' || below.type == 'T')) return false;
  }
  const std::optional<KernelSymbol> first = NextListed(symbols, before);
  if (!first || first->module != module.name) return false;
  const uint64_t offset = first->address - module.address;
  return offset == 0 || offset % kSmallestPageBytes != 0;  // s390 puts tables before the code.
}

// Whether what a listing says of a module still held, or held already, at the time of the query.
bool ListingHolds(const SymbolListing& listing, std::string_view module, const History& history,
                  const ListingQuery& query) {
  // A listing of unknown time was most likely copied afterwards.
  const uint64_t listed_ns = listing.time_ns != 0 ? listing.time_ns : UINT64_MAX - 1;
  const History::LoadedModule* listed = nullptr;
  const History::LoadedModule* asked = nullptr;
  for (const History::LoadedModule* loaded : history.modules()) {
    if (loaded->module.name != module || loaded->from_ns == loaded->until_ns) continue;
    if (WasLoadedAt(*loaded, query.time_ns)) asked = loaded;
    if (listed == nullptr || TimeApart(*loaded, listed_ns) <= TimeApart(*listed, listed_ns)) {
      listed = loaded;
    }
  }
  if (listed == nullptr) {
    const History::LoadedModule* other = history.FindModule(query.address, query.time_ns);
    return other == nullptr || WasLoadedAt(*other, listed_ns);
  }
  if (asked == nullptr || asked->module.address != listed->module.address) return false;
  if (listing.time_ns == 0 && !ListsModuleAt(listing.symbols, asked->module)) return false;
  const std::string& id = asked->module.object_id;
  return id.empty() || listed->module.object_id.empty() || id == listed->module.object_id;
}

}  // namespace

std::optional<KernelSymbol> FindListedSymbol(std::span<const SymbolListing> listings,
                                             const History& history, const ListingQuery& query) {
  std::optional<KernelSymbol> best;
  for (const SymbolListing& listing : listings) {
    const std::optional<KernelSymbol> symbol = NearestListed(listing.symbols, query.address);
    if (!symbol || (best && best->address >= symbol->address)) continue;
    if (!Reaches(*symbol, listing.symbols, query)) continue;
    if (symbol->module.empty() || ListingHolds(listing, symbol->module, history, query)) {
      best = symbol;
    }
  }
  return best;
}

std::optional<KernelSymbol> FindStandIn(std::span<const SymbolListing> listings, uint64_t address) {
  const uint64_t start = address & ~kStandInUnknownOffset;
  for (const SymbolListing& listing : listings) {
    const std::optional<size_t> index = listing.symbols.IndexAtOrBefore(start);
    if (index && listing.symbols[*index].address == start) return listing.symbols[*index];
  }
  return std::nullopt;
}

}  // namespace kmem
