#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/report.h"

namespace kmem {

struct CheckOptions {
  // Glob patterns of more caches whose objects are allocated in bulk, and so with no event.
  std::vector<std::string> bulk_caches;
  size_t text_rows = 30;
};

struct CheckResult {
  Report report;
  uint64_t errors = 0;
};

// Looks for misuse of the allocators. What missing events could explain is never an error.
CheckResult MakeCheckReport(Replay& replay, const CheckOptions& options);

}  // namespace kmem
