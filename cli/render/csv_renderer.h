#pragma once

#include <string>
#include <vector>

#include "kmem/analysis/query/report.h"
#include "kmem/cli/render/output.h"

namespace kmem {

// One line. Null is an empty cell, and a list or an object is its JSON.
void AppendCsvRow(std::string& out, const std::vector<Value>& cells);

// Always one header and rows of one length, because that is all that CSV readers take. The rows are
// those of the report's tables; if there are several, a first column names each row's table.
// Summaries would spoil the sums of columns, so records appear only in a report that has nothing
// else, as `key,value` lines. Notices are left to the caller.
void RenderCsv(const Report& report, Output& output);

// Makes each table of rows a list in a record, so that RenderCsv gives `key,value` lines.
void FoldRowsIntoRecords(Report& report);

}  // namespace kmem
