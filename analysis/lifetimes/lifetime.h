#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "kmem/analysis/lifetimes/ledger.h"

namespace kmem {

struct Allocation {
  // An object's pointer, or a block's first pfn. But see Origin::by_pointer.
  uint64_t address = 0;
  uint64_t time_ns = 0;
  EntryId entry{};
  uint32_t cpu = 0;
};

// A free event, or the allocation event from which a free was inferred.
struct Free {
  uint64_t address = 0;
  uint64_t time_ns = 0;
  uint32_t cpu = 0;
  EventRole role = EventRole::kKfree;
  bool inferred = false;
  SiteId site = SiteId::kUnknown;  // Of an object's free.
  std::string_view cache;          // As a kCacheFree names it. Valid only during the call.
  uint32_t order = 0;
  uint32_t weight_bits = 0;  // As in Origin, for an unmatched free.
};

// How much of an allocation a call is about. Only a block of pages can be split. It is small
// enough to be passed in registers.
struct Portion {
  uint64_t bytes = 0;
  uint32_t pages = 0;  // 0 for an object.
  bool last = true;    // Nothing of the allocation is left after this.
};

// For a view that needs more than the ledger's sums. It hears only of allocations that the filter
// chose, in time order, and of each once more: in OnFree with `last` set, or in OnOutstanding.
class LifetimeObserver {
 public:
  virtual ~LifetimeObserver() = default;

  virtual void OnAllocate(const Allocation& /*allocation*/, const Origin& /*origin*/) {}
  virtual void OnFree(const Allocation& /*allocation*/, const Origin& /*origin*/,
                      const Free& /*free*/, Portion /*portion*/) {}
  // Migration has moved all that is left of a block. Its address stays that of its birth.
  virtual void OnMove(const Allocation& /*allocation*/, uint64_t /*new_pfn*/) {}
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

// The ledger's sum for one kind, and the events that began no lifetime.
struct KindTotals : Amounts {
  uint64_t failures = 0;
  uint64_t bytes_failed = 0;

  // These count events of tasks in scope that the time, task and CPU filters choose.
  uint64_t free_events = 0;        // Without frees of NULL and of zero-size results.
  uint64_t bytes_free_events = 0;  // Pages only: an object's free has no size.
  uint64_t unmatched_frees = 0;
  uint64_t bytes_unmatched = 0;  // Pages only.
  uint64_t null_frees = 0;
};

inline bool IsPingpong(uint32_t allocation_cpu, uint32_t free_cpu) {
  return free_cpu != allocation_cpu && free_cpu != kUnknownCpu && allocation_cpu != kUnknownCpu;
}

inline constexpr uint64_t kZeroSizePointer = 0x10;

// Events that the counting rules set aside.
struct EventOddities {
  uint64_t zero_size = 0;
  uint64_t repeated_large_kmallocs = 0;  // Second reports of one allocation.
  uint64_t vmalloc_fallbacks = 0;        // Empty-handed attempts after which kvmalloc goes on.
  uint64_t cross_node = 0;  // Slab requests for another node than the CPU's; needs Target::nodes.
  uint64_t pages_outside_layout = 0;  // They are followed all the same.
  uint64_t unplaced_pages = 0;        // Of an impossible order, which are not.
  bool pages_by_pointer = false;      // The capture has neither pfns nor a page layout.
};

struct LifetimeTotals : EventOddities, PerKind<KindTotals> {
  Ledger ledger;

  const EventOddities& oddities() const { return *this; }
  // One member of KindTotals, over all kinds.
  uint64_t Sum(uint64_t KindTotals::*member) const {
    uint64_t sum = 0;
    for (const KindTotals& totals : values) sum += totals.*member;
    return sum;
  }
};

// What a view needs. Leaving out the rest makes the replay faster.
struct LifetimeOptions {
  KindSet kinds;
  Details details;
  bool every_event = false;
  bool unchosen_events = false;  // OnEvent also hears of the tasks and CPUs that are not chosen.
  // What was outstanding when the first segment began is replayed first. It enters the ledger, and
  // no KindTotals.
  bool carried = false;
  uint64_t scanned_older_ns = 0;  // A scan counts what is younger only where it is freed.
  bool endless = false;           // For a live view: only the errors of outstanding bytes are kept.

  // Makes this the least that satisfies both.
  void Add(const LifetimeOptions& more) {
    kinds.Add(more.kinds);
    details.Add(more.details);
    every_event = every_event || more.every_event;
    unchosen_events = unchosen_events || more.unchosen_events;
    carried = carried || more.carried;
    if (more.scanned_older_ns != 0) scanned_older_ns = more.scanned_older_ns;
  }
};

}  // namespace kmem
