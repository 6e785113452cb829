#include "kmem/analysis/views/page_orders.h"

#include <map>
#include <set>

#include "kmem/analysis/query/columns.h"

namespace kmem {
namespace {

using UsageByMigrateType = std::map<std::optional<int32_t>, Amounts>;

std::map<uint32_t, UsageByMigrateType> UsageByOrder(const UsageRows& callers,
                                                    const Catalog& catalog) {
  std::map<uint32_t, UsageByMigrateType> orders;
  for (const UsageRow& row : callers) {
    const Origin& origin = catalog.origin(row.origin);
    orders[origin.order][origin.migratetype].Add(
        {.allocations = row.hits, .bytes_allocated = row.bytes_allocated});
  }
  return orders;
}

}  // namespace

Table PageOrderRows(const UsageRows& callers, const Catalog& catalog, const Target& target) {
  Table table{.path = "page.orders",
              .columns = {{"order", ""}, {"migratetype", ""}, {"hits", ""}, {"bytes", ""}}};
  for (const auto& [order, types] : UsageByOrder(callers, catalog)) {
    for (const auto& [type, usage] : types) {
      table.rows.push_back({order, MigrateTypeCell(target, type), usage.allocations,
                            PageBytesCell(target, usage.bytes_allocated)});
    }
  }
  return table;
}

Table PageOrderMatrix(const UsageRows& callers, const Catalog& catalog, const Target& target) {
  // A kernel has at most six. More can only be nonsense, and would square the table's size.
  constexpr size_t kMostColumns = 16;
  std::set<std::optional<int32_t>> types;
  for (const UsageRow& row : callers) types.insert(catalog.origin(row.origin).migratetype);
  if (types.size() > kMostColumns) types.clear();

  Table table{.title = "Page allocations by order and migrate type", .columns = {{"", "Order"}}};
  for (const std::optional<int32_t> type : types) {
    table.columns.push_back({"", type ? MigrateTypeName(target, *type) : "unknown"});
  }
  table.columns.push_back({"", "All"});
  table.columns.push_back({"", "Size", Unit::kBytes});

  for (auto& [order, by_type] : UsageByOrder(callers, catalog)) {
    std::vector<Value> row = {order};
    for (const std::optional<int32_t> type : types) row.emplace_back(by_type[type].allocations);
    Amounts all;
    for (const auto& [type, usage] : by_type) all.Add(usage);
    row.emplace_back(all.allocations);
    row.push_back(PageBytesCell(target, all.bytes_allocated));
    table.rows.push_back(std::move(row));
  }
  return table;
}

}  // namespace kmem
