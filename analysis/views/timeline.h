#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kmem/analysis/query/dimension.h"
#include "kmem/analysis/views/analysis.h"

namespace kmem {

inline constexpr uint64_t kMostTimelinePoints = 100'000;

struct TimelineOptions {
  KindSet kinds;
  uint64_t points = 20;                     // At most this many intervals of equal length,
  std::optional<uint64_t> interval_ns;      // unless their length is given.
  Dimensions by = ParseDimensions("site");  // Of those who held the peak.
  size_t text_rows = 10;
};

// One interval of the timeline.
struct TimelinePoint {
  // In bytes. All are 0 for the pages of a capture that does not know its page size.
  struct Level {
    uint64_t outstanding = 0;  // At the interval's end.
    uint64_t peak = 0;         // The most that was outstanding within it.
    uint64_t allocated = 0;
    uint64_t freed = 0;
  };

  TimeRange time;
  PerKind<Level> levels;
  bool loss = false;  // The kernel reported lost events in this interval.
};

// Outstanding bytes over time, the peak, and who held it.
class TimelineAnalysis : public Analysis {
 public:
  // In time order and without gaps. Valid after the replay.
  virtual std::vector<TimelinePoint> Series() const = 0;
};

// `replay` must outlive the result. Throws UsageError for more than kMostTimelinePoints.
std::unique_ptr<TimelineAnalysis> MakeTimelineAnalysis(Replay& replay,
                                                       const TimelineOptions& options);

Report MakeTimelineReport(Replay& replay, const TimelineOptions& options);

}  // namespace kmem
