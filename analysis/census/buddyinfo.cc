// /proc/buddyinfo, from mm/vmstat.c: "Node 0, zone Normal" and the free blocks of each order.
#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/text.h"

namespace kmem {

LineFit FitBuddyinfo(std::string_view line) {
  std::string_view rest = line;
  std::optional<ZonePages> zone = TakeZoneName(rest);
  const std::string_view key = line.substr(0, line.size() - rest.size());
  if (std::string_view first = rest; !zone || !ParseDecimal(TakeZoneWord(first))) return {};
  if (!ReadFreeBlocks(rest, *zone)) return {LineFit::kBroken};
  // No kernel has fewer orders. The rows of pagetypeinfo's second table are alike, but shorter.
  constexpr size_t kFewestOrders = 8;
  return {zone->free_blocks.size() < kFewestOrders ? LineFit::kBroken : LineFit::kRow, key};
}

uint64_t ReadBuddyinfo(KindText text, Census& census) {
  uint64_t unread = 0;
  LineReader lines(text.text);
  while (std::optional<std::string_view> line = lines.Next()) {
    std::optional<ZonePages> zone = TakeZoneName(*line);
    if (zone && ReadFreeBlocks(*line, *zone)) {
      census.buddyinfo.push_back(std::move(*zone));
    } else {
      ++unread;
    }
  }
  return unread + DropCutZones(census.buddyinfo);
}

}  // namespace kmem
