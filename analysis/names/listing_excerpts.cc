#include "kmem/analysis/names/listing_excerpts.h"

#include <algorithm>

#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kMostExcerptQueries = 1000;
constexpr size_t kMostExcerptedListings = 8;
constexpr size_t kLeastExcerptedBytes = size_t{256} << 10;
constexpr size_t kExcerptBytes = 384;  // Some ten lines.

size_t StartOfLineAt(std::string_view text, size_t at) {
  return at == 0 ? 0 : text.rfind('\n', at - 1) + 1;
}

size_t EndOfLineAt(std::string_view text, size_t at) {
  return std::min(text.find('\n', at), text.size() - 1) + 1;
}

// 0 for a line that has none.
uint64_t AddressOfLine(std::string_view text, size_t start) {
  text.remove_prefix(start);
  return ParseHex(TakeWord(text)).value_or(0);
}

// The format demands it, but a writer that copies /proc/kallsyms has its modules in no order.
bool SeemsSorted(std::string_view text) {
  constexpr size_t kSamples = 1024;
  uint64_t previous = 1;
  for (size_t at = 0; at < text.size(); at = EndOfLineAt(text, at + text.size() / kSamples)) {
    const uint64_t address = AddressOfLine(text, at);
    if (address < std::exchange(previous, address)) return false;
  }
  return true;
}

bool RepayExcerpts(const std::vector<Capture::SymbolText>& listings) {
  return listings.size() <= kMostExcerptedListings &&
         std::any_of(listings.begin(), listings.end(),
                     [](const auto& each) { return each.text.size() >= kLeastExcerptedBytes; }) &&
         std::all_of(listings.begin(), listings.end(),
                     [](const auto& each) { return SeemsSorted(each.text); });
}

// The start and end of the first line above `address` with some lines before it.
std::pair<size_t, size_t> LinesAround(std::string_view text, uint64_t address) {
  size_t low = 0;
  for (size_t high = text.size(); low < high;) {
    const size_t middle = StartOfLineAt(text, low + (high - low) / 2);
    if (AddressOfLine(text, middle) <= address) {
      low = EndOfLineAt(text, middle);
    } else {
      high = middle;
    }
  }
  return {StartOfLineAt(text, low - std::min(low, kExcerptBytes)), EndOfLineAt(text, low)};
}

}  // namespace

std::optional<KernelSymbol> ListingExcerpts::Find(const ListingQuery& query) try {
  const std::vector<Capture::SymbolText>& listings = capture_.SymbolTexts();
  if (queries_++ == 0) is_worthwhile_ = RepayExcerpts(listings);
  if (!is_worthwhile_ || queries_ > kMostExcerptQueries) return std::nullopt;

  excerpts_.clear();
  uint64_t whole_above = 0;  // At this address and below, an excerpt may lack symbols.
  for (const auto& [time_ns, text] : listings) {
    const auto [start, end] = LinesAround(text, query.address);
    if (start != 0) whole_above = std::max(whole_above, AddressOfLine(text, start));
    std::string lines;
    if (query.module != nullptr) {  // A listing is also judged by where the module begins in it.
      const auto [first, last] = LinesAround(text, query.module->address - 1);
      if (first < start) lines = text.substr(first, std::min(last, start) - first);
    }
    excerpts_.push_back({time_ns, KernelSymbols::Parse(lines.append(text, start, end - start))});
  }
  const std::optional<KernelSymbol> symbol = FindListedSymbol(excerpts_, capture_.history(), query);
  if (!symbol || symbol->address <= whole_above) return std::nullopt;
  const bool as_expected = symbol->module.empty() || capture_.history().modules().empty() ||
                           (query.module != nullptr && symbol->module == query.module->name);
  return as_expected ? symbol : std::nullopt;
} catch (const Error&) {
  return std::nullopt;  // Reading the whole listings meets it again, and reports it.
}

}  // namespace kmem
