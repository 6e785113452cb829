#include "kmem/analysis/views/dashboard.h"

#include <algorithm>

#include "kmem/analysis/views/caches.h"
#include "kmem/analysis/views/leaks.h"
#include "kmem/analysis/views/overview.h"
#include "kmem/analysis/views/stat.h"

namespace kmem {
namespace {

constexpr uint64_t kDashboardTimelinePoints = 400;

FlameGraph MakeFlameGraph(const AllocationProfile& profile, GraphWeight weight,
                          const FrameTable& frames) {
  FlameGraph graph{.allocator = profile.allocator,
                   .weight = weight,
                   .total = profile.total.Get(weight),
                   .has_stacks = profile.without_stack.hits < profile.total.hits};
  const std::vector<CallPath> paths = profile.Paths(weight);
  // This ends: above half the total only one chain of calls is left.
  for (graph.least_weight = std::max<uint64_t>(graph.total / 100'000, 1);;
       graph.least_weight *= 2) {
    graph.nodes = BuildCallTree(paths, TreeDirection::kCallees,
                                {graph.least_weight, kMostFlameDepth}, frames);
    if (graph.nodes.size() <= kMostFlameNodes) return graph;
  }
}

void AddDashboardNotices(const std::vector<Notice>& more, Dashboard& dashboard) {
  for (const Notice& notice : more) AddNotice(dashboard.notices, notice);
}

void AddFlameGraphs(const AllocationProfile& profile, Replay& replay, const FrameTable& frames,
                    Dashboard& dashboard) {
  if (profile.total.hits == 0) return;
  for (const GraphWeight weight :
       {GraphWeight::kBytes, GraphWeight::kOutstanding, GraphWeight::kWaste, GraphWeight::kHits}) {
    if (!HasGraphWeight(replay, profile.allocator, weight)) continue;
    dashboard.flames.push_back(MakeFlameGraph(profile, weight, frames));
  }
  AddDashboardNotices(profile.Notices(replay, GraphWeight::kOutstanding), dashboard);
}

Report DashboardCallers(Replay& replay, const LifetimeTotals& totals) {
  const StatAllocatorOptions by_bytes{.callers = StatTableOptions{.sort = {UsageKey::kBytes}},
                                      .addresses = std::nullopt};
  return MakeStatCallersReport(replay, {.slab = by_bytes, .page = by_bytes, .orders = false},
                               totals);
}

}  // namespace

Dashboard MakeDashboard(Replay& replay, FrameTable& frames) {
  StackObserver stacks(replay);
  const auto leaks = MakeLeaksAnalysis(replay, {});
  const auto caches = MakeCachesAnalysis(replay, {});
  const auto timeline = MakeTimelineAnalysis(replay, {.points = kDashboardTimelinePoints});
  const auto pagemap = MakePagemapAnalysis(replay, {});

  std::vector<LifetimeObserver*> observers = {&stacks};
  LifetimeOptions needs{.stacks = true};
  for (Analysis* analysis :
       std::initializer_list<Analysis*>{leaks.get(), caches.get(), timeline.get(), pagemap.get()}) {
    observers.push_back(analysis);
    needs = CombineNeeds(needs, analysis->needs());
  }
  const LifetimeTotals totals = replay.Run(observers, needs);

  Dashboard dashboard{.overview = MakeOverviewReport(replay, totals),
                      .callers = DashboardCallers(replay, totals),
                      .outstanding = leaks->MakeReport(totals),
                      .caches = caches->MakeReport(totals),
                      .timeline = timeline->MakeReport(totals),
                      .pages = pagemap->MakeReport(totals),
                      .series = timeline->Series(),
                      .map = pagemap->Map(totals)};
  for (const Report* report : {&dashboard.overview, &dashboard.callers, &dashboard.outstanding,
                               &dashboard.caches, &dashboard.timeline, &dashboard.pages}) {
    AddDashboardNotices(report->notices, dashboard);
  }
  for (const Allocator allocator : {Allocator::kSlab, Allocator::kPage}) {
    AddFlameGraphs(stacks.Profile(allocator, false, frames), replay, frames, dashboard);
  }
  AddDashboardNotices(replay.notices(), dashboard);
  return dashboard;
}

}  // namespace kmem
