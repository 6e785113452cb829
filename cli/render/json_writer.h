#pragma once

#include <string>

#include "kmem/analysis/query/report.h"

namespace kmem {

// Appends `value` on one line, with no blanks. A number that is not finite becomes null.
void AppendJson(std::string& out, const Value& value);

// One row as an object, of the columns that have a key.
Value RowObject(const Table& table, const TableRow& row);
void AppendJsonRow(std::string& out, const Table& table, const TableRow& row);
Value RowList(const Table& table);  // Every row so.

// [{kind, message}]
Value NoticeList(const std::vector<Notice>& notices);

}  // namespace kmem
