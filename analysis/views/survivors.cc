#include "kmem/analysis/views/survivors.h"

#include <algorithm>

namespace kmem {
namespace {

// Deferred frees (RCU, work queues) have usually run by then.
constexpr uint64_t kYoungSurvivorNs = 1'000'000'000;
// A quarter with fewer than one in this many survivors holds only stragglers.
constexpr uint64_t kStragglerShare = 20;

void WidenToInclude(TimeRange& range, uint64_t time_ns) {
  range.first_ns = std::min(range.first_ns, time_ns);
  range.last_ns = std::max(range.last_ns, time_ns);
}

}  // namespace

void Survivors::Add(const Survivors& more) {
  objects += more.objects;
  bytes += more.bytes;
  pages += more.pages;
  oldest_age_ns = std::max(oldest_age_ns, more.oldest_age_ns);
  youngest_age_ns = std::min(youngest_age_ns, more.youngest_age_ns);
  young_objects += more.young_objects;
  for (size_t i = 0; i < objects_by_quarter.size(); ++i) {
    objects_by_quarter[i] += more.objects_by_quarter[i];
  }
}

const char* Survivors::Trend(bool may_grow) const {
  const auto counts = [this](uint64_t in_quarter) {
    return in_quarter * kStragglerShare >= objects;
  };
  if (!counts(objects_by_quarter.back())) return "settled";
  const auto quarters = std::count_if(objects_by_quarter.begin(), objects_by_quarter.end(), counts);
  return quarters >= 3 && may_grow ? "growing" : "recent";
}

SurvivorCensus::SurvivorCensus(Replay& replay, LifetimeOptions wanted, uint64_t older_ns)
    : wanted_(wanted),
      older_ns_(older_ns),
      span_(replay.time_span().value_or(TimeRange{0, 0})),
      work_(replay.work_span().value_or(span_)),
      has_other_tasks_(replay.capture().facts().recording.scope.other_tasks),
      suspects_(replay),
      dead_cgroups_(replay) {
  work_.first_ns = replay.carried_since_ns().value_or(work_.first_ns);
  wanted_.scanned_older_ns = older_ns;
  wanted_.details.cgroup |= dead_cgroups_.any();
  wanted_.Add(Levels::Needs(wanted.kinds));
}

void SurvivorCensus::OnAllocate(const Allocation& allocation, const Origin& origin) {
  suspects_.levels().OnAllocate(allocation, origin);
  late_.OnAllocate(allocation.time_ns);
}

void SurvivorCensus::OnEvent(const Batch& batch, const Event& event) {
  suspects_.levels().OnEvent(batch, event);
  if (!batch.tasks[event.task].other) WidenToInclude(active_, event.time_ns);
}

void SurvivorCensus::OnFree(const Allocation& allocation, const Origin& origin, const Free& free,
                            Portion portion) {
  suspects_.levels().OnFree(allocation, origin, free, portion);
  late_.OnFree(free.time_ns);
  if (free.inferred) inferred_frees_[origin.id] += origin.weight();
}

void SurvivorCensus::OnUnmatchedFree(const Free& free) {
  suspects_.levels().OnUnmatchedFree(free);
  late_.OnFree(free.time_ns);
}

size_t SurvivorCensus::QuarterOf(uint64_t time_ns) const {
  // Nothing in scope allocates during a grace period, so growth is judged without it.
  const TimeRange period = has_other_tasks_ ? active_ : work_;
  if (time_ns <= period.first_ns) return 0;
  const uint64_t quarter_ns = (period.last_ns - period.first_ns) / 4 + 1;
  return static_cast<size_t>(std::min<uint64_t>((time_ns - period.first_ns) / quarter_ns, 3));
}

void SurvivorCensus::OnOutstanding(const Allocation& allocation, const Origin& origin,
                                   Portion portion) {
  suspects_.levels().OnOutstanding(allocation, origin, portion);
  const uint64_t age_ns = span_.last_ns - std::min(allocation.time_ns, span_.last_ns);
  if (age_ns >= older_ns_) dead_cgroups_.OnOutstanding(allocation, origin, portion);
  const uint64_t weight = origin.weight();
  Survivors one{.objects = weight,
                .bytes = weight * portion.bytes,
                .pages = weight * portion.pages,
                .oldest_age_ns = age_ns,
                .youngest_age_ns = age_ns,
                .young_objects = age_ns < kYoungSurvivorNs ? weight : 0};
  one.objects_by_quarter[QuarterOf(allocation.time_ns)] = weight;

  const auto* band = std::upper_bound(kAgeBandsNs.begin(), kAgeBandsNs.end(), age_ns) - 1;
  ages_[origin.kind][static_cast<size_t>(band - kAgeBandsNs.begin())].Add(one);
  (age_ns < older_ns_ ? too_young_ : old_enough_)[allocation.entry].Add(one);
}

}  // namespace kmem
