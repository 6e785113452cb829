#pragma once

#include <cstdint>
#include <vector>

#include "kmem/analysis/lifetimes/replay.h"

namespace kmem {

// Slab pages are page allocations too, so the two are kept apart.
struct CodeHits {
  PerKind<Amounts> allocations;
  uint64_t samples = 0;

  bool empty() const;
  void Add(const CodeHits& more);
};

struct PathStep {
  // How the address relates to the instruction that should be charged.
  enum class Kind {
    kAfterCall,  // Or where an interrupt or fault struck, if no call precedes it.
    kUserEntry,  // After a system call, or else at the instruction that faulted.
    kSampled,
  };

  SiteId site = SiteId::kUnknown;
  Kind kind = Kind::kAfterCall;
};

// The events that came by one call site and stack.
struct CodePath {
  std::vector<PathStep> steps;
  CodeHits hits;
};

// Replays the allocations and samples that the filter chooses.
std::vector<CodePath> CollectCodePaths(Replay& replay);

}  // namespace kmem
