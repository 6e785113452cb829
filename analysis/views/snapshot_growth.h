#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/census/proc_files.h"
#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/report.h"

namespace kmem {

// What the kernel's own counters say grew between the start and the end of a recording.
class SnapshotGrowth {
 public:
  // `ledger` is what the events show. `replay` must outlive this object.
  SnapshotGrowth(Replay& replay, const Ledger& ledger);

  // The change in a cache's active objects; empty if slabinfo does not tell.
  std::optional<int64_t> ObjectsChange(const std::string& cache) const;

  // Sets the change in slabinfo beside what is outstanding.
  Table SlabinfoTable(size_t text_rows) const;
  // Adds the tables under "untraced", or a notice that the capture lacks the snapshots.
  void AddUntraced(Report& report, size_t text_rows) const;

 private:
  ProcFilePair Copies(std::string_view name) const;  // None if they are too late.

  Capture& capture_;
  std::optional<Notice> late_;
  ProcUsageByName slab_start_;
  ProcUsageByName slab_end_;
  std::map<std::string, uint64_t> slab_errors_;  // In objects.
  ProcUsageByName outstanding_;                  // By ComparableCacheName; unknown caches under "".
  // Outstanding pages that a counter of meminfo, or a caller in vmallocinfo, counts too.
  ProcUsageByName traced_counters_;
  std::map<std::vector<std::string>, uint64_t> traced_vmalloc_;  // By the functions that called.
};

}  // namespace kmem
