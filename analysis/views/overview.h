#pragma once

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/report.h"
#include "kmem/analysis/views/usage.h"

namespace kmem {

// One screen that answers "what should I look at?". Programs get every row of its tables.
Report MakeOverviewReport(Replay& replay);
// The same from a replay that has been run.
Report MakeOverviewReport(Replay& replay, const LifetimeTotals& totals);

}  // namespace kmem
