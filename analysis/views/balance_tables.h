#pragma once

#include <string_view>
#include <vector>

#include "kmem/analysis/census/balance.h"
#include "kmem/analysis/query/report.h"

// The tables that `account` and the incidents of `oom` share. Rows come largest first. Each table
// has its usual path and title, which a caller may change.
namespace kmem {

// "lines", for programs.
Table LinesTable(const BalanceSheet& sheet);
// The same for people: with each line's share and meaning, what is unaccounted, and the total.
Table BalanceSheetText(const BalanceSheet& sheet);
// What a line holds, in a few words; empty for an unknown name.
std::string_view LineMeaning(std::string_view name);

Table ZonesTable(std::vector<MemoryZone> zones);
Table CachesTable(std::vector<SlabCache> caches);

// A table's rows as a list of objects, to nest in another table's cell.
Value RowsCell(const Table& table);

// Takes out of the text each column that says nothing in any row. Programs still get it.
void HideEmptyColumns(Table& table);

}  // namespace kmem
