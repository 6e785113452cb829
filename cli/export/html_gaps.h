#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "kmem/reader/capture.h"

namespace kmem {

// A stretch of the capture's clock from which events are, or may be, missing. One that begins at 0
// or ends at UINT64_MAX lies beyond what the capture holds, and its length is unknown.
struct EventGap {
  TimeRange time;
  std::string_view why;
};

// The kernel reports a loss when there is room again, so each reaches back to the last event that
// its CPU delivered. They are in no order, and may overlap.
std::vector<TimeRange> FindLossStretches(Capture& capture);

// Those of cut, damaged and missing files. Ask after the replay, which finds the damage.
std::vector<EventGap> FindEventGaps(Capture& capture);

}  // namespace kmem
