#pragma once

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

  // Replays for this analysis alone.
  Report Run(Replay& replay) { return MakeReport(replay.Run({this}, needs())); }
};

}  // namespace kmem
