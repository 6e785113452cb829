#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "kmem/analysis/lifetimes/catalog.h"

namespace kmem {

struct Allocation {
  // A slab object's pointer, or a block's first pfn. But see Origin::by_pointer.
  uint64_t address = 0;
  uint64_t time_ns = 0;
  OriginId origin = 0;
  TaskId task = 0;
  StackId stack = 0;  // 0 unless LifetimeOptions::stacks.
  uint32_t cpu = 0;
};

// A free event, or the allocation event from which a free was inferred.
struct Free {
  uint64_t address = 0;
  uint64_t time_ns = 0;
  uint32_t cpu = 0;
  EventRole role = EventRole::kKfree;
  SiteId site = 0;         // Of a slab free.
  std::string_view cache;  // As a kCacheFree names it. Valid only during the call.
  uint32_t order = 0;

  bool inferred() const {
    return role != EventRole::kKfree && role != EventRole::kCacheFree &&
           role != EventRole::kPageFree;
  }
};

// How much of an allocation a call is about. Only a block of pages can be split. It is small
// enough to be passed in registers.
struct Portion {
  uint64_t bytes = 0;
  uint32_t pages = 0;  // 0 for a slab object.
  bool last = true;    // Nothing of the allocation is left after this.
};

// What a view implements. It hears only of allocations that the filter chose, in time order, and
// each of them once more: in OnFree with `last` set, or in OnOutstanding.
class LifetimeObserver {
 public:
  virtual ~LifetimeObserver() = default;

  virtual void OnAllocate(const Allocation& /*allocation*/, const Origin& /*origin*/) {}
  virtual void OnFree(const Allocation& /*allocation*/, const Origin& /*origin*/,
                      const Free& /*free*/, Portion /*portion*/) {}
  // After the last event, in no particular order, with all that is left of the allocation.
  virtual void OnOutstanding(const Allocation& /*allocation*/, const Origin& /*origin*/,
                             Portion /*portion*/) {}

  // The allocator returned nothing; the address is 0.
  virtual void OnFailure(const Allocation& /*attempt*/, const Origin& /*origin*/) {}
  // A task in scope freed something that was not outstanding.
  virtual void OnUnmatchedFree(const Free& /*free*/) {}
  // Only with LifetimeOptions::every_event: each event of any kind that the time, task and CPU
  // filters choose, before the engine applies it.
  virtual void OnEvent(const Batch& /*batch*/, const Event& /*event*/) {}
};

// allocations = frees + inferred_frees + outstanding, and bytes_allocated = bytes_freed +
// bytes_outstanding.
struct AllocatorTotals {
  uint64_t allocations = 0;
  uint64_t bytes_requested = 0;
  uint64_t bytes_allocated = 0;
  uint64_t failures = 0;
  uint64_t bytes_failed = 0;
  uint64_t frees = 0;  // Allocations whose last part a free event ended.
  uint64_t inferred_frees = 0;
  uint64_t bytes_freed = 0;
  uint64_t outstanding = 0;
  uint64_t bytes_outstanding = 0;

  // These count events of tasks in scope that the time, task and CPU filters choose.
  uint64_t free_events = 0;        // Without frees of NULL and of zero-size results.
  uint64_t bytes_free_events = 0;  // Pages only: a slab free has no size.
  uint64_t unmatched_frees = 0;
  uint64_t bytes_unmatched = 0;  // Pages only.
};

// What became of one origin's allocations. Their sizes are the origin's.
struct OriginTotals {
  uint64_t allocations = 0;
  uint64_t frees = 0;
  uint64_t inferred_frees = 0;
  uint64_t pingpong = 0;  // Frees on another CPU than the allocation.
  uint64_t pages_freed = 0;

  uint64_t outstanding() const { return allocations - frees - inferred_frees; }
  uint64_t BytesFreed(const Origin& origin) const {
    if (origin.allocator() == Allocator::kPage) {
      return pages_freed * (origin.bytes_allocated >> origin.order);
    }
    return (frees + inferred_frees) * origin.bytes_allocated;
  }
};

inline bool IsPingpong(uint32_t allocation_cpu, uint32_t free_cpu) {
  return free_cpu != allocation_cpu && free_cpu != kUnknownCpu && allocation_cpu != kUnknownCpu;
}

struct LifetimeTotals {
  std::vector<OriginTotals> by_origin;  // It may end before the catalog's last.
  AllocatorTotals slab;
  AllocatorTotals page;
  uint64_t zero_size = 0;
  uint64_t null_frees = 0;
  uint64_t repeated_large_kmallocs = 0;  // Second reports of one allocation.
  uint64_t cross_node = 0;  // Slab requests for another node than the CPU's; needs Target::nodes.
  uint64_t pages_outside_layout = 0;  // Events; they are followed all the same.
  uint64_t unplaced_pages = 0;        // Events of an impossible order, which are not.
  bool pages_by_pointer = false;      // The capture has neither pfns nor a page layout.
};

// What a view needs. Leaving out the rest makes the replay faster.
struct LifetimeOptions {
  bool slab = true;
  bool page = true;
  bool tasks = false;  // Fills Allocation::task.
  bool stacks = false;
  bool every_event = false;
  bool unchosen_events = false;  // OnEvent also hears of the tasks and CPUs that are not chosen.
};

}  // namespace kmem
