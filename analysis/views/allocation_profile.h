#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/views/call_tree.h"
#include "kmem/analysis/views/frames.h"

namespace kmem {

// What the width of a branch stands for.
enum class GraphWeight { kBytes, kWaste, kOutstanding, kHits };

// "bytes", "waste", "outstanding" and "hits", as --weight takes them.
std::string_view GraphWeightName(GraphWeight weight);

struct StackAmounts {
  uint64_t hits = 0;
  uint64_t bytes = 0;
  uint64_t bytes_wasted = 0;
  uint64_t outstanding = 0;
  uint64_t bytes_outstanding = 0;

  uint64_t Get(GraphWeight weight) const;
  void Add(const StackAmounts& other);
};

// All the allocations of one allocator, by the chain of calls that made them.
struct AllocationProfile {
  struct Stack {
    std::vector<FrameId> frames;  // Innermost first, and never empty.
    StackAmounts amounts;
  };

  Allocator allocator = Allocator::kSlab;
  std::vector<Stack> stacks;  // Distinct, and in OutermostOrder.
  StackAmounts total;
  StackAmounts without_stack;  // The part of `total` that has only a call site, or not even that.

  // They refer to `stacks`.
  std::vector<CallPath> Paths(GraphWeight weight) const;
  // That allocations have no stack, that none were recorded, or that `weight` is unreliable.
  std::vector<Notice> Notices(Replay& replay, GraphWeight weight) const;
};

// Sums allocations by stack. It needs LifetimeOptions::stacks, and its memory depends only on the
// number of distinct stacks.
class StackObserver : public LifetimeObserver {
 public:
  // `replay` must outlive the observer.
  explicit StackObserver(Replay& replay);
  ~StackObserver() override;

  void OnAllocate(const Allocation& allocation, const Origin& origin) override;
  void OnOutstanding(const Allocation& allocation, const Origin& origin, Portion portion) override;

  // Each stack ends at the call site that `stat` shows, unless `full_stacks` keeps the
  // allocator's own frames below it.
  AllocationProfile Profile(Allocator allocator, bool full_stacks, FrameTable& frames) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Slab, unless the capture has only page allocations.
Allocator DefaultAllocator(const Replay& replay);
// Whether that allocator's events have such a weight: pages waste nothing, and have no bytes in a
// capture that does not know its page size.
bool HasGraphWeight(Replay& replay, Allocator allocator, GraphWeight weight);

// A profile for each allocator, from one replay. Throws Error if one of them lacks `weight`.
std::vector<AllocationProfile> MakeAllocationProfiles(Replay& replay,
                                                      const std::vector<Allocator>& allocators,
                                                      GraphWeight weight, bool full_stacks,
                                                      FrameTable& frames);

}  // namespace kmem
