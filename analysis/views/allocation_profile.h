#pragma once

#include <cstdint>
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

uint64_t WeightOf(const Amounts& amounts, GraphWeight weight);

// All the allocations of one kind, by the chain of calls that made them.
struct AllocationProfile {
  struct Stack {
    std::vector<FrameId> frames;  // Innermost first, and never empty.
    Amounts amounts;
  };

  Kind kind = Kind::kSlab;
  std::vector<Stack> stacks;  // Distinct, and in OutermostOrder.
  Amounts total;
  Amounts without_stack;  // The part of `total` that has only a call site, or not even that.

  // Keeps the stacks of most weight. The total stays.
  void KeepHeaviest(uint64_t count, GraphWeight weight);
  // They refer to `stacks`.
  std::vector<CallPath> Paths(GraphWeight weight) const;
  // That allocations have no stack, that none were recorded, or that `weight` is unreliable.
  std::vector<Notice> Notices(Replay& replay, GraphWeight weight) const;
};

// `ledger` must have Details::stack. Each stack ends at the call site that `stat` shows, unless
// `full_stacks` keeps the allocator's own frames below it.
AllocationProfile ProfileOf(Replay& replay, const Ledger& ledger, Kind kind, bool full_stacks,
                            FrameTable& frames);

// The first that the capture has allocations of.
Kind DefaultKind(const Replay& replay);
// Whether that kind's events have such a weight: pages waste nothing, and have no bytes in a
// capture that does not know its page size.
bool HasGraphWeight(Replay& replay, Kind kind, GraphWeight weight);

// A profile for each kind, from one replay. Throws Error if one of them lacks `weight`.
std::vector<AllocationProfile> MakeAllocationProfiles(Replay& replay, KindSet kinds,
                                                      GraphWeight weight, bool full_stacks,
                                                      FrameTable& frames);

}  // namespace kmem
