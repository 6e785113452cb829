#pragma once

#include <vector>

#include "kmem/analysis/lifetimes/lifetime.h"
#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/report.h"

namespace kmem {

// A view in two steps, so that several can share one replay: it observes, and then it reports.
class Analysis : public LifetimeObserver {
 public:
  // It also copes with a replay that gives more than this.
  virtual LifetimeOptions needs() const = 0;
  // Call it once, after the replay, with what the replay returned.
  virtual Report MakeReport(const LifetimeTotals& totals) = 0;
};

// The least that satisfies both.
LifetimeOptions CombineNeeds(const LifetimeOptions& a, const LifetimeOptions& b);

// Replays for this analysis alone.
Report RunAnalysis(Replay& replay, Analysis& analysis);

}  // namespace kmem
