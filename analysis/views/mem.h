#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/report.h"
#include "kmem/analysis/views/frames.h"

namespace kmem {

struct MemOptions {
  // Names of MemKeys. By default those of `perf mem report`, and alloc_site if slab allocations
  // were recorded.
  std::vector<std::string> sort;
  // With neither, every sample counts, whatever it is.
  bool loads = false;
  bool stores = false;
  // Its time, tasks and CPUs choose samples. The replay's own filter should be MemObjectFilter.
  Filter samples;

  bool call_chains = false;
  FrameDetail detail = FrameDetail::kFunction;
  double threshold_percent = 0;  // Smaller branches of a row's call chains are folded.
  std::optional<uint64_t> limit;
};

// What is left of the user's filter to choose slab objects. An object that a chosen sample touches
// may have been allocated earlier, on another CPU and by another task.
Filter MemObjectFilter(Filter filter);

// Samples with a data address, grouped by the sort keys. Throws UsageError for an unknown key.
Report MakeMemReport(Replay& replay, const MemOptions& options);

}  // namespace kmem
