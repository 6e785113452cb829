#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/query/rollup.h"
#include "kmem/analysis/views/snapshot_growth.h"
#include "kmem/analysis/views/source_lines.h"
#include "kmem/analysis/views/survivors.h"

namespace kmem {

struct LeakRow {
  RowKey key;
  Survivors sum;
  bool may_grow = false;
  uint64_t bytes_allocated = 0;
  AccountedBytes accounted;             // Of the survivors.
  std::optional<uint64_t> bytes_error;  // In a sample.
  std::vector<OriginId> origins;        // Of the survivors: distinct, and in order.
  uint64_t inferred_frees = 0;
  Doubts doubts;
  Doubts own_doubts;  // Those that not every row of its kind has.
};

// A table of `leaks`, without its path and title. `lines` may be null. `replay` must outlive it.
Table LeakRowsTable(std::vector<LeakRow> rows, const Grouping& grouping, Replay& replay,
                    const std::shared_ptr<const SnapshotGrowth>& growth,
                    const std::shared_ptr<SourceLines>& lines);

}  // namespace kmem
