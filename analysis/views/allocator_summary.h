#pragma once

#include <vector>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/views/usage.h"

// The totals of each allocator, as `stat` and the overview give them.
namespace kmem {

// For programs: the records "slab.summary" and "page.summary". `callers` are the slab rows of
// CallerUsage for UsageScope::kAll.
Table SlabSummaryRecord(Replay& replay, const LifetimeTotals& totals,
                        const std::vector<UsageRow>& callers);
Table PageSummaryRecord(Replay& replay, const LifetimeTotals& totals);

// The same for people.
Table SlabSummaryText(Replay& replay, const LifetimeTotals& totals,
                      const std::vector<UsageRow>& callers);
Table PageSummaryText(Replay& replay, const LifetimeTotals& totals);

}  // namespace kmem
