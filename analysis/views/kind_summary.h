#pragma once

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/report.h"

// The totals of one kind, as `stat` and the overview give them.
namespace kmem {

// For programs: the record "KIND.summary".
Table SummaryRecord(Replay& replay, const LifetimeTotals& totals, Kind kind);
// The same for people.
Table SummaryText(Replay& replay, const LifetimeTotals& totals, Kind kind);

// What is outstanding of the allocations that a segment carries, which no totals count.
uint64_t CarriedBytes(const Ledger& ledger, Kind kind);

}  // namespace kmem
