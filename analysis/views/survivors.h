#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "kmem/analysis/lifetimes/lifetime.h"
#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/views/analysis.h"
#include "kmem/analysis/views/trust.h"

namespace kmem {

// Where each band of ages starts.
inline constexpr std::array<uint64_t, 6> kAgeBandsNs = {
    0, 100'000'000, 1'000'000'000, 10'000'000'000, 60'000'000'000, 600'000'000'000};

// A sum of allocations that are outstanding at the end.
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
  const char* Trend() const;
};

// Sums what is outstanding. While events run it keeps only a count for each origin.
class SurvivorCensus : public Analysis {
 public:
  using Key = std::tuple<OriginId, StackId, TaskId>;
  struct AgeBand {
    uint64_t objects = 0;
    uint64_t bytes = 0;
  };
  struct OfAllocator {
    std::map<Key, Survivors> old_enough;
    std::map<OriginId, Survivors> too_young;
    std::array<AgeBand, kAgeBandsNs.size()> ages{};
  };

  // Keys have a stack and a task only if `wanted` asks for them.
  SurvivorCensus(Replay& replay, LifetimeOptions wanted, uint64_t older_ns);

  LifetimeOptions needs() const final { return wanted_; }
  void OnAllocate(const Allocation& allocation, const Origin& origin) final;
  void OnFree(const Allocation& allocation, const Origin& origin, const Free& free,
              Portion portion) final;
  void OnOutstanding(const Allocation& allocation, const Origin& origin, Portion portion) final;
  void OnUnmatchedFree(const Free& free) final { late_.OnFree(free.time_ns); }
  void OnEvent(const Batch& batch, const Event& event) final;

 protected:
  const OfAllocator& census(Allocator allocator) const {
    return census_[static_cast<size_t>(allocator)];
  }
  // By OriginId; it may be shorter than the catalog's list.
  const std::vector<uint64_t>& inferred_frees() const { return inferred_frees_; }
  uint64_t late_allocations() const { return late_.count(); }

 private:
  size_t QuarterOf(uint64_t time_ns) const;

  LifetimeOptions wanted_;
  uint64_t older_ns_;
  TimeRange span_;
  bool has_grace_;
  TimeRange active_{UINT64_MAX, 0};  // When the tasks in scope ran.
  std::vector<uint64_t> inferred_frees_;
  LateAllocations late_;
  std::array<OfAllocator, 2> census_;
};

}  // namespace kmem
