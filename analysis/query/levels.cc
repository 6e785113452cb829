#include "kmem/analysis/query/levels.h"

#include <algorithm>
#include <numeric>

namespace kmem {
namespace {

// Pages of an unknown size still rise and fall.
uint64_t LevelWeight(uint64_t bytes, uint64_t pages) { return bytes != 0 ? bytes : pages; }

}  // namespace

Levels::Levels(TimeRange span) {
  clock_.start_ns = span.first_ns;
  clock_.step_ns = (span.last_ns - span.first_ns) / kLevelSteps + 1;
}

Levels::Levels(TimeRange span, std::optional<uint64_t> since_ns)
    : Levels(TimeRange{since_ns.value_or(span.first_ns), span.last_ns}) {
  if (!since_ns) return;
  carried_until_ns_ = span.first_ns;
  long_held_until_ns_ = span.first_ns - std::min(span.first_ns, span.last_ns - span.first_ns);
}

void Levels::AdvanceTo(uint64_t time_ns) {
  while (StepOf(time_ns) >= kLevelSteps) DoubleSteps();
  step_ = std::max(step_, static_cast<uint16_t>(StepOf(time_ns)));
  step_end_ns_ = SaturatingSum(clock_.start_ns + step_ * clock_.step_ns, clock_.step_ns);
}

void Levels::DoubleSteps() {
  clock_.step_ns *= 2;
  step_ /= 2;
  for (size_t step = 1; step < kLevelSteps; ++step) {
    clock_.events[step / 2] += std::exchange(clock_.events[step], 0);
  }
  for (Track& track : tracks_) {
    track.earlier.push_back(track.now);
    std::vector<Point> joined;
    for (Point point : track.earlier) {
      point.step /= 2;
      if (!joined.empty() && joined.back().step == point.step) {
        point.allocated = point.allocated || joined.back().allocated;
        point.survivors += joined.back().survivors;
        joined.pop_back();
      }
      joined.push_back(point);
    }
    track.now = joined.back();
    joined.pop_back();
    track.earlier = std::move(joined);
  }
}

Levels::Track& Levels::Touch(EntryId id) {
  if (IndexOf(id) >= tracks_.size()) tracks_.resize(size_t{IndexOf(id)} + 1);
  Track& track = tracks_[IndexOf(id)];
  if (track.now.step != step_) {
    if (track.now.step != 0 || track.now.allocated) track.earlier.push_back(track.now);
    track.now = {track.now.bytes, step_};
  }
  return track;
}

void Levels::OnAllocate(const Allocation& allocation, const Origin& origin) {
  Track& track = Touch(allocation.entry);
  const uint64_t pages = InfoOf(origin.kind).in_page_frames ? uint64_t{1} << origin.order : 0;
  track.now.bytes += LevelWeight(origin.bytes_allocated, pages) << origin.weight_bits;
  track.now.allocated = true;
  if (uint64_t& freed = LastOlderFree(allocation.cpu); freed == allocation.address) {
    freed = 0;
    track.reuses += origin.weight();
  }
}

void Levels::OnFree(const Allocation& allocation, const Origin& origin, const Free& free,
                    Portion portion) {
  Track& track = Touch(allocation.entry);
  track.now.bytes -= LevelWeight(portion.bytes, portion.pages) << origin.weight_bits;
  if (allocation.time_ns < long_held_until_ns_) track.long_held_frees += origin.weight();
  if (!free.inferred) track.free_site = free.site;
}

void Levels::OnOutstanding(const Allocation& allocation, const Origin& origin,
                           Portion /*portion*/) {
  Track& track = tracks_[IndexOf(allocation.entry)];
  if (allocation.time_ns >= carried_until_ns_) track.new_survivors += origin.weight();
  const uint64_t step = StepOf(allocation.time_ns);
  const auto point = std::partition_point(track.earlier.begin(), track.earlier.end(),
                                          [step](const Point& one) { return one.step < step; });
  ++(point != track.earlier.end() ? *point : track.now).survivors;
}

void Levels::OnUnmatchedFree(const Free& free) {
  older_frees_[free.site] += uint64_t{1} << free.weight_bits;
  LastOlderFree(free.cpu) = free.address;
}

StepClock Levels::ClockUntil(uint64_t work_end_ns, uint64_t end_ns) {
  AdvanceTo(end_ns);
  clock_.last = step_;
  clock_.last_of_work = static_cast<size_t>(std::min<uint64_t>(StepOf(work_end_ns), step_));
  // The load before the segments is unknown, and is taken to have been as it is in them.
  StepClock clock = clock_;
  const auto first = static_cast<size_t>(std::min<uint64_t>(StepOf(carried_until_ns_), step_));
  uint64_t* events = clock.events.data();
  std::fill_n(
      events, first,
      std::accumulate(events + first, events + step_ + 1, uint64_t{0}) / (step_ + 1 - first));
  return clock;
}

LevelCurve Levels::CurveOf(std::span<const EntryId> entries) const {
  // First the change in each step, which may wrap, and then their sums.
  LevelCurve curve;
  for (const EntryId id : entries) {
    uint64_t before = 0;
    const auto add = [&](const Point& point) {
      curve.bytes[point.step] += point.bytes - std::exchange(before, point.bytes);
      curve.survivors[point.step] += point.survivors;
      if (point.allocated) curve.allocated.set(point.step);
    };
    std::for_each(TrackOf(id).earlier.begin(), TrackOf(id).earlier.end(), add);
    add(TrackOf(id).now);
  }
  for (size_t step = 1; step < kLevelSteps; ++step) curve.bytes[step] += curve.bytes[step - 1];
  return curve;
}

}  // namespace kmem
