#pragma once

#include "kmem/reader/analysis/replay.h"
#include "kmem/reader/analysis/report.h"

namespace kmem {

// One screen that answers "what should I look at?". Programs get every row of its tables.
Report MakeOverviewReport(Replay& replay);

}  // namespace kmem
