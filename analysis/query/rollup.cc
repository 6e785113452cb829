#include "kmem/analysis/query/rollup.h"

#include <map>

namespace kmem {

void AccountedBytes::Add(const Ledger& ledger, EntryId id, const Catalog& catalog, uint64_t bytes) {
  // The events of the root cgroup's tasks say the same as any, but nothing is charged there.
  if (bytes == 0 || catalog.task(ledger.key(id).task).cgroup == "/") return;
  const std::optional<bool> accounted = ledger.origin(id).accounted;
  if (!accounted) open = SaturatingSum(open, bytes);
  if (accounted == true) known = SaturatingSum(known, bytes);
}

std::vector<RollupRow> Rollup(const Ledger& ledger, const Grouping& grouping,
                              const EntryAmounts& amounts) {
  std::map<RowKey, RollupRow> by_key;
  for (const EntryId id : ledger.ids()) {
    const Origin& origin = ledger.origin(id);
    if (!grouping.kinds().Has(origin.kind)) continue;
    const Amounts more = amounts ? amounts(id) : ledger.amounts(id);
    if (more.allocations == 0) continue;
    RollupRow& row = by_key[grouping.KeyOf(origin, ledger.key(id))];
    row.amounts.Add(more);
    row.entries.push_back(id);
  }
  std::vector<RollupRow> rows;
  rows.reserve(by_key.size());
  while (!by_key.empty()) {
    auto node = by_key.extract(by_key.begin());
    rows.emplace_back(std::move(node.mapped())).key = std::move(node.key());
  }
  return rows;
}

}  // namespace kmem
