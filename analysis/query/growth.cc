#include "kmem/analysis/query/growth.h"

#include <algorithm>
#include <numeric>

namespace kmem {
namespace {

// Deferred frees (RCU, work queues) have usually run by then, and a set-up is usually over.
constexpr double kSettlingSeconds = 1;

// The steps from `begin` to before `end`.
struct Steps {
  size_t begin = 0;
  size_t end = 0;

  size_t size() const { return end - begin; }
};

// Each question is asked by two measures. Time suits a leak that goes on by itself. The count of
// events suits one that follows a load, since it takes no notice of the load's pauses.
class GrowthJudge {
 public:
  GrowthJudge(const LevelCurve& curve, const StepClock& clock)
      : curve_(curve), clock_(clock), work_{0, clock.last_of_work + 1} {
    uint64_t least = UINT64_MAX;
    for (size_t step = clock.last + 1; step-- != 0;) {
      floor_[step + 1] = least = std::min(least, curve.bytes[step]);
      swing_ = std::max(swing_, static_cast<double>(curve.bytes[step] - least));
      if (!curve.allocated[step]) continue;
      active_ = {step, std::max(active_.end, step + 1)};
    }
    // What a timer or a worker does after the command has ended is work too.
    work_.end = std::max(work_.end, active_.end);
  }

  Growth Judge() const {
    const Steps later{active_.begin + active_.size() / 4, active_.end};
    Growth growth{.shape = Shape(), .active_ns = active_.size() * clock_.step_ns};
    if (later.size() != 0) growth.bytes_per_second = Rise(later) / Seconds(later);
    return growth;
  }

 private:
  static constexpr size_t kParts = 16;
  using Parts = std::array<size_t, kParts + 1>;  // Where each begins, and the end.

  static Steps Quarter(const Parts& parts, size_t n) {
    return {parts[n * kParts / 4], parts[(n + 1) * kParts / 4]};
  }

  double Seconds(Steps steps) const {
    return static_cast<double>(steps.size()) * static_cast<double>(clock_.step_ns) / 1e9;
  }
  double Events(Steps steps) const {
    const uint64_t* events = clock_.events.data();
    return static_cast<double>(std::accumulate(events + steps.begin, events + steps.end, 0ULL));
  }
  double TimeShare(Steps steps) const { return Seconds(steps) / Seconds(work_); }
  double EventShare(Steps steps) const { return Events(steps) / std::max(Events(work_), 1.0); }
  double Rise(Steps steps) const {
    return static_cast<double>(floor_[steps.end] - floor_[steps.begin]);
  }

  Parts PartsOfTime() const {
    Parts parts{};
    for (size_t n = 0; n <= kParts; ++n) {
      parts[n] = active_.begin + (active_.size() * n + kParts / 2) / kParts;
    }
    return parts;
  }

  Parts PartsOfEvents() const {
    const double all = Events(active_);
    Parts parts{};
    size_t step = active_.begin;
    double seen = 0;
    for (size_t n = 0; n < kParts; ++n) {
      for (; step < active_.end && seen * kParts < all * static_cast<double>(n); ++step) {
        seen += static_cast<double>(clock_.events[step]);
      }
      parts[n] = step;
    }
    parts[kParts] = active_.end;
    return parts;
  }

  // The first quarter has no say, since a set-up may fill it. A working set that nears its size
  // rises less and less, so the last must keep half of the pace.
  bool RisesThrough(const Parts& parts) const {
    const double all = Rise({Quarter(parts, 1).begin, active_.end});
    if (all == 0 || Rise(Quarter(parts, 1)) * 12 < all || Rise(Quarter(parts, 2)) * 12 < all ||
        Rise(Quarter(parts, 3)) * 6 < all) {
      return false;
    }
    // The floor of a level that only swings rises too, but by less than a swing, and seldom.
    size_t rises = 0;
    for (size_t n = kParts / 4; n < kParts; ++n)
      rises += Rise({parts[n], parts[n + 1]}) > 0 ? 1 : 0;
    return all > 2 * swing_ || rises >= 9;
  }

  // As a ring that has just filled: it went on allocating with no rise, for four times as long as
  // it used to pause, and for longer than a swing could hide.
  bool HasJustLevelled() const {
    size_t rises = 0;
    size_t flat_since = 0;
    size_t busy = 0;
    for (size_t step = active_.begin; step < active_.end; ++step) {
      if (!curve_.allocated[step]) continue;
      ++busy;
      ++flat_since;
      if (Rise({step, step + 1}) == 0) continue;
      ++rises;
      flat_since = 0;
    }
    const double flat_share = static_cast<double>(flat_since) / static_cast<double>(busy);
    return flat_since * rises > 4 * busy && flat_share > 0.06 &&
           Rise(active_) * flat_share > swing_;
  }

  bool KeptRising() const {
    if (HasJustLevelled()) return false;
    if (RisesThrough(PartsOfTime())) return true;
    // A set-up may also be most of the events.
    const Parts parts = PartsOfEvents();
    const Steps middle{Quarter(parts, 1).begin, Quarter(parts, 2).end};
    return RisesThrough(parts) &&
           (Seconds(middle) >= kSettlingSeconds / 2 || TimeShare(middle) >= 0.125);
  }

  bool IsStillAtWork() const {
    const Steps after{active_.end, work_.end};
    const size_t pauses = curve_.allocated.count() - 1;
    return TimeShare(after) <= 0.1 || EventShare(after) <= 0.2 ||
           (pauses >= 3 && after.size() * pauses * 2 <= active_.size() * 3);
  }

  bool IsMostlyYoung() const {
    const auto young =
        static_cast<size_t>(kSettlingSeconds * 1e9 / static_cast<double>(clock_.step_ns));
    const size_t end = clock_.last + 1;
    return floor_[end - std::min(end, young)] < floor_[end] / 4 + 1;
  }

  bool HasLevelled() const {
    const Steps last = Quarter(PartsOfTime(), 3);
    const uint64_t* bytes = curve_.bytes.data();
    return last.begin > active_.begin && last.size() != 0 &&
           (Rise(last) * 20 <= Rise(active_) ||
            floor_[last.end] <= *std::max_element(bytes, bytes + last.begin));
  }

  // As evenly in the earlier time as in the later, which those of a working set are not. The first
  // part may hold a set-up, and the last quarter what is still in use.
  bool LeavesSurvivorsThroughout() const {
    const Parts parts = PartsOfTime();
    const uint64_t* survivors = curve_.survivors.data();
    std::array<uint64_t, 2> halves{};
    size_t with_some = 0;
    for (size_t n = 1; n < kParts * 3 / 4; ++n) {
      const uint64_t count = std::accumulate(survivors + parts[n], survivors + parts[n + 1], 0ULL);
      halves[n < 6 ? 0 : 1] += count;
      with_some += count != 0 ? 1 : 0;
    }
    return with_some >= 6 && halves[0] * 2 >= halves[1];
  }

  Growth::Shape Shape() const {
    using enum Growth::Shape;
    if (active_.size() == 0) return kStopped;
    const bool rose = KeptRising();
    if (!IsStillAtWork()) return rose && TimeShare(active_) >= 0.25 ? kStoppedLate : kStopped;
    if (!rose && swing_ > 0 && LeavesSurvivorsThroughout()) return kBelowSwings;
    if (!rose && HasLevelled()) return kLevelled;
    if (IsMostlyYoung()) return kYoung;
    if (Seconds(active_) < kSettlingSeconds && TimeShare(active_) < 0.25) return kBurst;
    if (!rose) return kUneven;
    return TimeShare(active_) < 0.4 && EventShare(active_) < 0.4 ? kBeganLate : kRising;
  }

  const LevelCurve& curve_;
  const StepClock& clock_;
  Steps work_;
  Steps active_;  // From the owner's first allocation to its last.
  // At the start of each step, the least that is outstanding from then on. Memory that comes and
  // goes leaves no mark in it.
  std::array<uint64_t, kLevelSteps + 1> floor_{};
  double swing_ = 0;  // The most that the level stood above the floor.
};

}  // namespace

Growth JudgeGrowth(const LevelCurve& curve, const StepClock& clock) {
  return GrowthJudge(curve, clock).Judge();
}

}  // namespace kmem
