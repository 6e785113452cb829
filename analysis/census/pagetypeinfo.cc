// /proc/pagetypeinfo, from mm/vmstat.c. Its first table has the free blocks of each zone and
// migrate type. The others count pageblocks, free or not.
#include <algorithm>

#include "kmem/analysis/census/balance.h"
#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

struct PagetypeLine {
  LineFit fit;
  ZonePages zone;
};

PagetypeLine ParsePagetypeLine(std::string_view line) {
  std::string_view rest = line;
  if (TakeWords(rest, "Page block order:") || TakeWords(rest, "Pages per block:") ||
      TakeWords(rest, "Free pages count per migrate")) {
    return {{LineFit::kTitle}};
  }
  if (TakeWords(rest, "Number of blocks type") || TakeWords(rest, "Number of mixed blocks")) {
    return {{LineFit::kNoise}};
  }
  std::optional<ZonePages> zone = TakeZoneName(rest);
  if (!zone) return {};
  if (const std::string_view counts = rest; !EqualsIgnoringCase(TakeZoneWord(rest), "type")) {
    return {{ReadFreeBlocks(counts, *zone) ? LineFit::kNoise : LineFit::kForeign}};
  }
  TakeZoneWord(rest);
  if (!ReadFreeBlocks(rest, *zone)) return {{LineFit::kBroken}};
  return {{LineFit::kRow, line.substr(0, line.size() - rest.size())}, std::move(*zone)};
}

}  // namespace

LineFit FitPagetypeinfo(std::string_view line) { return ParsePagetypeLine(line).fit; }

uint64_t ReadPagetypeinfo(KindText text, Census& census) {
  std::vector<ZonePages> rows;
  uint64_t unread = 0;
  LineReader lines(text.text);
  while (const std::optional<std::string_view> line = lines.Next()) {
    PagetypeLine parsed = ParsePagetypeLine(*line);
    if (parsed.fit.role == LineFit::kRow) rows.push_back(std::move(parsed.zone));
    if (parsed.fit.role == LineFit::kForeign || parsed.fit.role == LineFit::kBroken) ++unread;
  }
  unread += DropCutZones(rows);

  std::map<std::pair<uint32_t, std::string>, size_t> places;
  for (ZonePages& row : rows) {
    const auto [place, is_new] = places.try_emplace({row.node, row.name}, places.size());
    if (is_new) {
      census.pagetypeinfo.push_back(std::move(row));
      continue;
    }
    ZonePages& zone = census.pagetypeinfo[place->second];
    zone.capped = zone.capped || row.capped;
    std::transform(row.free_blocks.begin(), row.free_blocks.end(), zone.free_blocks.begin(),
                   zone.free_blocks.begin(), CappedSum);
  }
  return unread;
}

}  // namespace kmem
