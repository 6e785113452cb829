#include "kmem/writer/decode/page_pairs.h"

#include <algorithm>
#include <map>

#include "kmem/format/text.h"
#include "kmem/writer/decode/ftrace_line.h"

namespace kmem {
namespace {

void SortPagePairs(std::vector<PagePair>& pairs) {
  std::sort(pairs.begin(), pairs.end());
  pairs.erase(std::unique(pairs.begin(), pairs.end()), pairs.end());
}

// The step between neighbours that most of them agree on. `pairs` is sorted by pfn.
std::optional<uint64_t> VoteOnStructPageSize(std::span<const PagePair> pairs) {
  constexpr uint64_t kSmallest = 16;
  constexpr uint64_t kLargest = 1024;
  std::map<uint64_t, size_t> votes;
  for (size_t i = 1; i < pairs.size(); ++i) {
    const uint64_t frames = pairs[i].pfn - pairs[i - 1].pfn;
    const uint64_t bytes = pairs[i].page - pairs[i - 1].page;
    if (frames == 0) return std::nullopt;  // One pfn has two addresses.
    const uint64_t size = bytes / frames;
    if (bytes % frames == 0 && size % 4 == 0 && size >= kSmallest && size <= kLargest) {
      ++votes[size];
    }
  }
  // One step gives a size, and a second must confirm it.
  for (const auto& [size, count] : votes) {
    if (count >= 2 && 2 * count >= pairs.size()) return size;
  }
  return std::nullopt;
}

std::vector<PageRange> RunsOfPagePairs(std::span<const PagePair> pairs, uint64_t size) {
  std::vector<PageRange> runs;
  for (const PagePair& pair : pairs) {
    const bool goes_on =
        !runs.empty() && pair.page > runs.back().address &&
        (pair.page - runs.back().address) % size == 0 &&
        (pair.page - runs.back().address) / size == pair.pfn - runs.back().first_pfn;
    if (!goes_on) runs.push_back({pair.pfn, 0, pair.page});
    runs.back().count = pair.pfn - runs.back().first_pfn + 1;
  }
  return runs;
}

// A vmemmap starts at pfn 0 on a boundary of a GiB or more. A section's array is allocated like
// any other memory, so it does by chance alone; and never counts in MIPS's direct map.
bool StartsLikeVmemmap(const PageRange& run, uint64_t size, uint32_t word_bits) {
  const uint64_t base = run.address - run.first_pfn * size;
  return word_bits == 64 && base % (uint64_t{1} << 30) == 0 && base >> 62 != 2;
}

}  // namespace

TextPagePairs FindPagePairs(std::string_view ftrace_text) {
  TextPagePairs found{.word_bits = 32};
  std::vector<PagePair> probed;
  std::map<std::pair<uint32_t, uint32_t>, uint64_t> probed_page;  // By CPU and context.
  LineReader lines(ftrace_text);
  while (const std::optional<std::string_view> text = lines.Next()) {
    const std::optional<FtraceLine> line = ParseFtraceLine(*text);
    if (!line) continue;
    const std::string_view page_text = FindFtraceValue(line->body, "page").value_or("");
    const uint64_t page = ParseHex(page_text).value_or(0);
    const auto pfn = ParseNumber(FindFtraceValue(line->body, "pfn").value_or(""));
    if (page > UINT32_MAX || page_text.size() == 16) found.word_bits = 64;

    const std::pair place(line->cpu, line->context);
    if (!pfn) {
      if (page != 0 && line->body.starts_with('(')) probed_page[place] = page;
      continue;
    }
    if (!line->event.starts_with("mm_page")) continue;
    if (page != 0) found.pairs.push_back({page, *pfn});
    if (line->event != "mm_page_free") continue;
    if (const auto probe = probed_page.extract(place)) probed.push_back({probe.mapped(), *pfn});
  }
  found.from_kprobe = !probed.empty();
  if (found.from_kprobe) found.pairs = std::move(probed);
  SortPagePairs(found.pairs);
  return found;
}

PageArray PageArrayOfArch(std::string_view arch) {
  const bool single = arch == "x86_64" || arch.starts_with("aarch64") || arch == "arm64" ||
                      arch.starts_with("ppc") || arch == "s390x";
  return single ? PageArray::kSingle : PageArray::kUnknown;
}

std::optional<PageLayout> SolvePageLayout(std::span<const PagePair> pairs, uint32_t word_bits,
                                          PageArray array, std::string source) {
  std::vector<PagePair> sorted(pairs.begin(), pairs.end());
  SortPagePairs(sorted);
  std::stable_sort(sorted.begin(), sorted.end(),
                   [](const PagePair& a, const PagePair& b) { return a.pfn < b.pfn; });
  const std::optional<uint64_t> size = VoteOnStructPageSize(sorted);
  if (!size) return std::nullopt;

  PageLayout layout{*size, std::move(source), RunsOfPagePairs(sorted, *size)};
  const PageRange first = layout.ranges.front();
  if (layout.ranges.size() > 1) {
    if (array == PageArray::kSingle) return std::nullopt;
  } else if (array == PageArray::kSingle ||
             (array == PageArray::kUnknown && StartsLikeVmemmap(first, *size, word_bits))) {
    layout = LinearPageLayout(*size, first.first_pfn, first.address, word_bits, layout.source);
  }
  // Ranges whose addresses overlap convert one way only.
  const bool all_convert = std::all_of(sorted.begin(), sorted.end(), [&](const PagePair& pair) {
    return layout.PageToPfn(pair.page) == pair.pfn;
  });
  return all_convert ? std::optional(std::move(layout)) : std::nullopt;
}

bool ConfirmsPageLayout(std::span<const PagePair> pairs, const PageLayout& layout) {
  bool any = false;
  for (const PagePair& pair : pairs) {
    const std::optional<uint64_t> page = layout.PfnToPage(pair.pfn);
    if (page ? *page != pair.page : layout.PageToPfn(pair.page).has_value()) return false;
    any = any || page.has_value();
  }
  return any;
}

}  // namespace kmem
