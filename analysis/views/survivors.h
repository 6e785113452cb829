#pragma once

#include <array>
#include <cstdint>

#include "kmem/analysis/views/analysis.h"
#include "kmem/analysis/views/dead_cgroups.h"
#include "kmem/analysis/views/suspect_finder.h"
#include "kmem/analysis/views/trust.h"

namespace kmem {

// Where each band of ages starts.
inline constexpr std::array<uint64_t, 6> kAgeBandsNs = {
    0, 100'000'000, 1'000'000'000, 10'000'000'000, 60'000'000'000, 600'000'000'000};

// Allocations that are outstanding at the end, and how old they are.
struct Survivors {
  uint64_t objects = 0;
  uint64_t bytes = 0;
  uint64_t pages = 0;
  uint64_t oldest_age_ns = 0;
  uint64_t youngest_age_ns = UINT64_MAX;
  uint64_t young_objects = 0;                    // Under a second old.
  std::array<uint64_t, 4> objects_by_quarter{};  // By when they were allocated.

  void Add(const Survivors& more);

  // "growing", "recent" or "settled". Something that leaks leaves survivors from all through the
  // period. A working set has them only from the end, and a cache that has filled from the start.
  // A long ring has them from all through too, but its level says that it may not grow.
  const char* Trend(bool may_grow) const;
};

// Finds the ages of what is outstanding, and its level over time.
class SurvivorCensus : public Analysis {
 public:
  using AgeBands = std::array<Survivors, kAgeBandsNs.size()>;

  SurvivorCensus(Replay& replay, LifetimeOptions wanted, uint64_t older_ns);

  LifetimeOptions needs() const final { return wanted_; }
  void OnAllocate(const Allocation& allocation, const Origin& origin) final;
  void OnFree(const Allocation& allocation, const Origin& origin, const Free& free,
              Portion portion) final;
  void OnOutstanding(const Allocation& allocation, const Origin& origin, Portion portion) final;
  void OnUnmatchedFree(const Free& free) final;
  void OnEvent(const Batch& batch, const Event& event) final;

 protected:
  Survivors old_enough(EntryId id) const { return old_enough_[id]; }
  Survivors too_young(EntryId id) const { return too_young_[id]; }
  const AgeBands& ages(Kind kind) const { return ages_[kind]; }
  // Unlike the ledger, this counts each piece of a block of pages.
  uint64_t inferred_frees(OriginId id) const { return inferred_frees_[id]; }
  uint64_t late_allocations() const { return late_.count(); }
  SuspectFinder& suspects() { return suspects_; }
  const DeadCgroups& dead_cgroups() const { return dead_cgroups_; }

 private:
  size_t QuarterOf(uint64_t time_ns) const;

  LifetimeOptions wanted_;
  uint64_t older_ns_;
  TimeRange span_;
  TimeRange work_;  // The span, without a grace period after the command.
  bool has_other_tasks_;
  SuspectFinder suspects_;
  DeadCgroups dead_cgroups_;
  TimeRange active_{UINT64_MAX, 0};  // When the tasks in scope ran.
  ById<OriginId, uint64_t> inferred_frees_;
  LateAllocations late_;
  ById<EntryId, Survivors> old_enough_;
  ById<EntryId, Survivors> too_young_;
  PerKind<AgeBands> ages_;
};

}  // namespace kmem
