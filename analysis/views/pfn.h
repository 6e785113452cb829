#pragma once

#include <cstdint>
#include <optional>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/report.h"

namespace kmem {

enum class PageName { kPfn, kStructPage, kPhysical };

struct PfnOptions {
  uint64_t value = 0;
  // If empty, the value is a `struct page` address where it lies among the descriptors or is too
  // large for a pfn, and otherwise a pfn.
  std::optional<PageName> given_as;
};

// One page under each of its names, and the events that touched it or a block around it.
Report MakePfnReport(Replay& replay, const PfnOptions& options);

}  // namespace kmem
