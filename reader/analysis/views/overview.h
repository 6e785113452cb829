#pragma once

#include "kmem/reader/analysis/replay.h"
#include "kmem/reader/analysis/report.h"
#include "kmem/reader/analysis/views/usage.h"

namespace kmem {

// One screen that answers "what should I look at?". Programs get every row of its tables.
Report MakeOverviewReport(Replay& replay);
// The same from a replay that has been run.
Report MakeOverviewReport(Replay& replay, const LifetimeTotals& totals);

}  // namespace kmem
