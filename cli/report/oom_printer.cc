#include "kmem/cli/report/oom_printer.h"

#include <algorithm>

#include "kmem/analysis/views/balance_tables.h"
#include "kmem/cli/common/command.h"
#include "kmem/cli/render/csv_renderer.h"
#include "kmem/cli/render/json_writer.h"

namespace kmem {

// A cell of CSV is no place for thousands of tasks.
Value::Object OomPrinter::RowOf(const Incident& incident) {
  const bool csv = format_ == OutputFormat::kCsv;
  const auto rows = static_cast<size_t>(std::min<uint64_t>(limit_.value_or(SIZE_MAX), SIZE_MAX));
  Value::Object row = IncidentObject(incident, callers_.Find(incident), csv ? 0 : rows);
  if (csv) {
    std::erase_if(row, [](const auto& member) {
      return member.first == "zones" || member.first == "caches" || member.first == "tasks";
    });
  }
  return row;
}

void OomPrinter::Begin() {
  if (format_ == OutputFormat::kJson) {
    output_.text() += "{\n  \"incidents\": [";
    return;
  }
  std::vector<Value> keys;
  for (const auto& member : RowOf({})) keys.emplace_back(member.first);
  AppendCsvRow(output_.text(), keys);
}

void OomPrinter::Add(const Incident& incident, uint64_t number, std::optional<Table> suspects) {
  if (suspects && limit_) suspects->Limit(*limit_);
  if (format_ == OutputFormat::kText) return text_.Add(incident, number, suspects);
  if (printed_ == limit_ || output_.closed()) return;
  if (printed_++ == 0) Begin();
  Value::Object row = RowOf(incident);
  if (format_ == OutputFormat::kJson) {
    row.emplace_back("suspects", suspects ? RowsCell(*suspects) : Value::List());
    output_.text() += printed_ == 1 ? "\n    " : ",\n    ";
    AppendJson(output_.text(), std::move(row));
  } else {
    std::vector<Value> cells;
    cells.reserve(row.size());
    for (auto& member : row) cells.push_back(std::move(member.second));
    AppendCsvRow(output_.text(), cells);
  }
  output_.FlushIfFull();
}

void OomPrinter::Finish(const std::vector<Notice>& notices) {
  if (format_ == OutputFormat::kText) return Render({text_.TakeTables(), notices}, format_, stdout);
  if (printed_ == 0) Begin();
  if (format_ == OutputFormat::kJson) {
    output_.text() += printed_ == 0 ? "],\n  \"notices\": " : "\n  ],\n  \"notices\": ";
    AppendJson(output_.text(), NoticeList(notices));
    output_.text() += "\n}\n";
  }
  output_.Flush();
  if (format_ != OutputFormat::kCsv) return;
  for (const Notice& notice : notices) PrintDiagnostic(notice.message);
}

}  // namespace kmem
