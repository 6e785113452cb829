#include "kmem/analysis/views/analysis.h"

namespace kmem {

LifetimeOptions CombineNeeds(const LifetimeOptions& a, const LifetimeOptions& b) {
  return {.slab = a.slab || b.slab,
          .page = a.page || b.page,
          .tasks = a.tasks || b.tasks,
          .stacks = a.stacks || b.stacks,
          .every_event = a.every_event || b.every_event,
          .unchosen_events = a.unchosen_events || b.unchosen_events};
}

Report RunAnalysis(Replay& replay, Analysis& analysis) {
  return analysis.MakeReport(replay.Run({&analysis}, analysis.needs()));
}

}  // namespace kmem
