#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kmem/analysis/lifetimes/lifetime.h"
#include "kmem/analysis/query/growth.h"
#include "kmem/reader/capture.h"

namespace kmem {

// Follows the outstanding bytes of each ledger entry through time, in a fixed number of steps.
class Levels final : public LifetimeObserver {
 public:
  // The steps grow longer if events come after `span`, as they do in a live recording.
  explicit Levels(TimeRange span);
  // From `since_ns` until `span` only the allocations are known that were carried into it.
  Levels(TimeRange span, std::optional<uint64_t> since_ns);

  static LifetimeOptions Needs(KindSet kinds) {
    return {kinds, {.cache = true, .owner = true}, /*every_event=*/true, false, /*carried=*/true};
  }

  void OnEvent(const Batch& /*batch*/, const Event& event) override {
    if (event.time_ns >= step_end_ns_) AdvanceTo(event.time_ns);
    ++clock_.events[step_];
  }
  void OnAllocate(const Allocation& allocation, const Origin& origin) override;
  void OnFree(const Allocation& allocation, const Origin& origin, const Free& free,
              Portion portion) override;
  void OnOutstanding(const Allocation& allocation, const Origin& origin, Portion portion) override;
  void OnUnmatchedFree(const Free& free) override;

  // The work ended at `work_end_ns`, and after that only frees were awaited until `end_ns`.
  StepClock ClockUntil(uint64_t work_end_ns, uint64_t end_ns);
  LevelCurve CurveOf(std::span<const EntryId> entries) const;

  // What tells that an entry's allocations take the place of some from before the recording.
  SiteId last_free_site(EntryId id) const { return TrackOf(id).free_site; }
  uint64_t older_frees_at(SiteId site) const { return older_frees_[site]; }
  // Allocations at the address that their CPU had just got back from such a free.
  uint64_t reuses_of_older(EntryId id) const { return TrackOf(id).reuses; }
  // Frees of what was carried and long held, and the survivors that came meanwhile.
  uint64_t frees_of_long_held(EntryId id) const { return TrackOf(id).long_held_frees; }
  uint64_t survivors_since_carry(EntryId id) const { return TrackOf(id).new_survivors; }

 private:
  struct Point {
    uint64_t bytes = 0;  // At the step's end.
    uint16_t step = 0;
    bool allocated = false;
    uint32_t survivors = 0;
  };
  struct Track {
    Point now;
    std::vector<Point> earlier;  // Only the steps in which something happened.
    SiteId free_site = SiteId::kUnknown;
    uint64_t reuses = 0;
    uint64_t long_held_frees = 0;
    uint64_t new_survivors = 0;
  };

  uint64_t StepOf(uint64_t time_ns) const {
    return (time_ns - std::min(time_ns, clock_.start_ns)) / clock_.step_ns;
  }
  void AdvanceTo(uint64_t time_ns);
  void DoubleSteps();
  Track& Touch(EntryId id);
  const Track& TrackOf(EntryId id) const { return tracks_[IndexOf(id)]; }
  uint64_t& LastOlderFree(uint32_t cpu) { return last_older_free_[cpu % last_older_free_.size()]; }

  StepClock clock_;
  uint64_t carried_until_ns_ = 0;
  uint64_t long_held_until_ns_ = 0;
  uint16_t step_ = 0;
  uint64_t step_end_ns_ = 0;
  std::vector<Track> tracks_;
  ById<SiteId, uint64_t> older_frees_;
  std::array<uint64_t, 64> last_older_free_{};
};

}  // namespace kmem
