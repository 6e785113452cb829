#include "kmem/writer/live/kernel/ram_zones.h"

#include <algorithm>
#include <vector>

#include "kmem/format/text.h"

namespace kmem {

std::optional<RamSpan> ParseRamSpan(std::string_view zoneinfo) {
  RamSpan ram{.first_pfn = UINT64_MAX};
  uint64_t spanned = 0;
  LineReader lines(zoneinfo);
  while (auto line = lines.Next()) {
    const std::string_view key = TakeWord(*line);
    const std::optional<uint64_t> value = ParseDecimal(TakeWord(*line));
    if (!value) continue;
    if (key == "spanned") spanned = *value;
    if (key == "present") ram.present_pages += *value;
    if (key == "start_pfn:" && spanned > 0) {
      ram.first_pfn = std::min(ram.first_pfn, *value);
      ram.end_pfn = std::max(ram.end_pfn, *value + spanned);
    }
  }
  if (ram.end_pfn == 0) return std::nullopt;
  return ram;
}

void FitLayoutToRam(PageLayout& layout, const RamSpan& ram) {
  const uint64_t size = layout.struct_page_size;
  std::vector<PageRange> fitted;
  for (const PageRange& range : layout.ranges) {
    if (range.first_pfn >= ram.end_pfn) continue;
    const uint64_t first = std::max(range.first_pfn, ram.first_pfn);
    const uint64_t end = range.first_pfn + std::min(range.count, ram.end_pfn - range.first_pfn);
    if (first >= end) continue;
    const uint64_t address = range.address + (first - range.first_pfn) * size;
    if (!fitted.empty()) {
      PageRange& last = fitted.back();
      if (first >= last.first_pfn && first <= last.first_pfn + last.count &&
          address == last.address + (first - last.first_pfn) * size) {
        last.count = std::max(last.count, end - last.first_pfn);
        continue;
      }
    }
    fitted.push_back({first, end - first, address});
  }
  layout.ranges = std::move(fitted);
}

}  // namespace kmem
