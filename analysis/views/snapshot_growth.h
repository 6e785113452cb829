#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kmem/analysis/census/proc_files.h"
#include "kmem/analysis/query/report.h"
#include "kmem/reader/capture.h"

namespace kmem {

// What the kernel's own counters say grew between the start and the end of a recording.
class SnapshotGrowth {
 public:
  // `capture` must outlive this object.
  explicit SnapshotGrowth(Capture& capture);

  // The change in a cache's active objects; empty if slabinfo does not tell.
  std::optional<int64_t> ObjectsChange(const std::string& cache) const;

  // Sets the change in slabinfo beside `outstanding`, which is by ComparableCacheName and
  // has unknown caches under "".
  Table SlabinfoTable(const ProcUsageByName& outstanding, size_t text_rows) const;
  // Adds the tables under "untraced", or a notice that the capture lacks the snapshots.
  void AddUntraced(Report& report, size_t text_rows) const;

 private:
  Capture& capture_;
  ProcUsageByName slab_start_;
  ProcUsageByName slab_end_;
};

}  // namespace kmem
