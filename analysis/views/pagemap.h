#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kmem/analysis/views/analysis.h"

namespace kmem {

inline constexpr uint32_t kLargestPageblockOrder = 20;

struct PagemapOptions {
  std::optional<uint32_t> pageblock_order;  // In place of the capture's.
  // A block is pinned if it has pages that cannot move, and they fill no more of it than this.
  uint32_t sparse_percent = 25;
  size_t text_rows = 15;
};

// The pages of one pageblock that were allocated during the recording and are outstanding at its
// end, by the migrate type that was asked for.
struct Pageblock {
  uint64_t first_pfn = 0;
  uint64_t unmovable = 0;
  uint64_t reclaimable = 0;
  uint64_t movable = 0;
  uint64_t other = 0;  // Of another type, or one that the capture does not name.
  bool pinned = false;
  SiteId top_site{};  // Holds most of what cannot move, or else most of the rest.
};

struct PageblockMap {
  uint32_t pageblock_order = 0;
  // Those with outstanding pages, by pfn. None if the capture cannot tell pfns.
  std::vector<Pageblock> blocks;
};

// Physical memory by pageblock, who pins it, migrate-type fallbacks and failed allocations.
class PagemapAnalysis : public Analysis {
 public:
  // Valid after the replay, with what the replay returned.
  virtual PageblockMap Map(const LifetimeTotals& totals) const = 0;
};

// `replay` must outlive the result.
std::unique_ptr<PagemapAnalysis> MakePagemapAnalysis(Replay& replay, const PagemapOptions& options);

Report MakePagemapReport(Replay& replay, const PagemapOptions& options);

}  // namespace kmem
