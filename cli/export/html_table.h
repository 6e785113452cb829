#pragma once

#include "kmem/analysis/query/report.h"

namespace kmem {

// What page/table.js draws. Of a very long table it keeps the first rows, and those at either end
// of each column of numbers, so that a sort begins with the same rows as in the whole table.
Value HtmlTable(const Table& table);

}  // namespace kmem
