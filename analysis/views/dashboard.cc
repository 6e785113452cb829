#include "kmem/analysis/views/dashboard.h"

#include <algorithm>

#include "kmem/analysis/views/caches.h"
#include "kmem/analysis/views/overview.h"
#include "kmem/analysis/views/stat.h"

namespace kmem {
namespace {

constexpr uint64_t kDashboardTimelinePoints = 400;

FlameGraph MakeFlameGraph(const AllocationProfile& profile, GraphWeight weight,
                          const FrameTable& frames) {
  FlameGraph graph{.kind = profile.kind,
                   .weight = weight,
                   .total = WeightOf(profile.total, weight),
                   .has_stacks = profile.without_stack.allocations < profile.total.allocations};
  const std::vector<CallPath> paths = profile.Paths(weight);
  graph.functions = FunctionShares(paths, frames);
  // This ends: above half the total only one chain of calls is left.
  for (graph.least_weight = 1;;
       graph.least_weight = std::max(graph.least_weight * 2, graph.total / 100'000)) {
    graph.nodes.clear();
    WalkCallTree(paths, TreeDirection::kCallees, {graph.least_weight, kMostFlameDepth}, frames,
                 [&graph](const TreeNode& node) {
                   graph.nodes.push_back(node);
                   return graph.nodes.size() <= kMostFlameNodes;
                 });
    if (graph.nodes.size() <= kMostFlameNodes) return graph;
  }
}

void AddDashboardNotices(const std::vector<Notice>& more, Dashboard& dashboard) {
  for (const Notice& notice : more) AddNotice(dashboard.notices, notice);
}

void AddFlameGraphs(const AllocationProfile& profile, Replay& replay, const FrameTable& frames,
                    Dashboard& dashboard) {
  if (profile.total.allocations == 0) return;
  for (const GraphWeight weight :
       {GraphWeight::kBytes, GraphWeight::kOutstanding, GraphWeight::kWaste, GraphWeight::kHits}) {
    if (!HasGraphWeight(replay, profile.kind, weight)) continue;
    dashboard.flames.push_back(MakeFlameGraph(profile, weight, frames));
  }
  AddDashboardNotices(profile.Notices(replay, GraphWeight::kOutstanding), dashboard);
}

Report DashboardCallers(Replay& replay, const LifetimeTotals& totals) {
  StatOptions options{.orders = false};
  options.tables.values.fill({StatTableOptions{.sort = {UsageKey::kBytes}}, std::nullopt});
  return MakeStatCallersReport(replay, options, totals);
}

}  // namespace

Dashboard MakeDashboard(Replay& replay, FrameTable& frames, const DashboardOptions& options) {
  const auto leaks = MakeLeaksAnalysis(replay, options.leaks);
  const auto caches = MakeCachesAnalysis(replay, {});
  const auto timeline = MakeTimelineAnalysis(replay, {.points = kDashboardTimelinePoints});
  const auto pagemap = MakePagemapAnalysis(replay, options.pagemap);

  std::vector<LifetimeObserver*> observers;
  LifetimeOptions needs{.details = {.stack = true}};
  for (Analysis* analysis :
       std::initializer_list<Analysis*>{leaks.get(), caches.get(), timeline.get(), pagemap.get()}) {
    observers.push_back(analysis);
    needs.Add(analysis->needs());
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
  for (const Report* report : dashboard.Reports()) {
    AddDashboardNotices(report->notices, dashboard);
  }
  for (const KindInfo& info : kKinds) {
    AddFlameGraphs(ProfileOf(replay, totals.ledger, info.kind, false, frames), replay, frames,
                   dashboard);
  }
  AddDashboardNotices(replay.notices(), dashboard);
  return dashboard;
}

}  // namespace kmem
