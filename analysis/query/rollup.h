#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "kmem/analysis/query/grouping.h"

namespace kmem {

struct RollupRow {
  RowKey key;
  Amounts amounts;
  std::vector<EntryId> entries;  // For a view that keeps more of each than the ledger does.
};

// What an entry adds to its row. One with no allocations is left out.
using EntryAmounts = std::function<Amounts(EntryId)>;

// The ledger's entries of the grouping's kinds, summed by its dimensions, in the order of their
// keys. By default each adds Ledger::amounts.
std::vector<RollupRow> Rollup(const Ledger& ledger, const Grouping& grouping,
                              const EntryAmounts& amounts = nullptr);

// The part of some entries' bytes that the kernel charged to a cgroup.
struct AccountedBytes {
  uint64_t known = 0;
  uint64_t open = 0;  // Of entries whose events do not say.

  // A few open allocations, which nearly any cgroup has, do not make the whole of it unknown.
  bool is_whole() const { return open <= known / 32; }
  void Add(const Ledger& ledger, EntryId id, const Catalog& catalog, uint64_t bytes);
};

// Rows of one rank stay in their order, so the result depends on the capture alone.
template <typename Row, typename Rank>
void SortLargestFirst(std::vector<Row>& rows, Rank rank) {
  std::stable_sort(rows.begin(), rows.end(),
                   [&](const Row& a, const Row& b) { return rank(b) < rank(a); });
}

// For Grouping::StacksTable.
template <typename Row>
std::vector<RowKey> FirstKeys(const std::vector<Row>& rows, size_t count) {
  std::vector<RowKey> keys;
  for (size_t i = 0; i < std::min(count, rows.size()); ++i) keys.push_back(rows[i].key);
  return keys;
}

}  // namespace kmem
