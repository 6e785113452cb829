#pragma once

#include <vector>

#include "kmem/analysis/views/timeline.h"

namespace kmem {

// Whether its allocations happened at different times, as those of a dump did not.
bool HasCourseOverTime(const Replay& replay);

// What page/timeline.js draws, or null if there is no such course. Times count from `start`.
Value HtmlTimeline(const std::vector<TimelinePoint>& points, Replay& replay);

}  // namespace kmem
