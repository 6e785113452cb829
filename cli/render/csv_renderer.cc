#include "kmem/cli/render/csv_renderer.h"

#include <algorithm>

#include "kmem/cli/render/escape.h"
#include "kmem/cli/render/json_writer.h"

namespace kmem {
namespace {

void AppendCsvCell(std::string& out, const Value& value) {
  if (const auto* text = std::get_if<std::string>(&value.data)) {
    AppendCsvText(out, *text);
  } else if (std::holds_alternative<Value::List>(value.data) ||
             std::holds_alternative<Value::Object>(value.data)) {
    std::string json;
    AppendJson(json, value);
    AppendCsvText(out, json);
  } else if (!value.is_null()) {
    AppendJson(out, value);
  }
}

void AppendKeyValueLines(std::string& out, const std::string& key, const Value& value) {
  if (const auto* object = std::get_if<Value::Object>(&value.data)) {
    const std::string prefix = key.empty() ? "" : key + ".";
    for (const auto& [name, member] : *object) AppendKeyValueLines(out, prefix + name, member);
  } else if (const auto* list = std::get_if<Value::List>(&value.data)) {
    for (size_t i = 0; i < list->size(); ++i) {
      AppendKeyValueLines(out, key + "." + std::to_string(i), (*list)[i]);
    }
  } else {
    AppendCsvRow(out, {key, value});
  }
}

void PrintCsvRecords(const Report& report, Output& output) {
  AppendCsvRow(output.text(), {"key", "value"});
  for (const Table& table : report.tables) {
    if (table.path.empty() || table.rows.empty()) continue;
    AppendKeyValueLines(output.text(), table.path == "." ? "" : table.path,
                        RowObject(table, table.rows.front()));
  }
}

void PrintCsvTables(const std::vector<const Table*>& tables, Output& output) {
  const bool several = tables.size() > 1;
  std::vector<std::string_view> keys;
  if (several) keys.emplace_back("table");
  const auto position = [&keys](const Column& column) {
    return static_cast<size_t>(std::find(keys.begin(), keys.end(), column.key) - keys.begin());
  };
  for (const Table* table : tables) {
    for (const Column& column : table->columns) {
      if (!column.key.empty() && position(column) == keys.size()) keys.emplace_back(column.key);
    }
  }
  AppendCsvRow(output.text(), std::vector<Value>(keys.begin(), keys.end()));

  for (const Table* table : tables) {
    std::vector<Value> cells(keys.size());
    if (several) cells.front() = table->path;
    table->ForEachRow([&](const TableRow& row) {
      for (size_t i = 0; i < table->columns.size(); ++i) {
        if (!table->columns[i].key.empty()) cells[position(table->columns[i])] = row.at(i);
      }
      AppendCsvRow(output.text(), cells);
      output.FlushIfFull();
      return !output.closed();
    });
  }
}

}  // namespace

void AppendCsvRow(std::string& out, const std::vector<Value>& cells) {
  for (const Value& cell : cells) {
    if (&cell != cells.data()) out += ',';
    AppendCsvCell(out, cell);
  }
  out += '\n';
}

void RenderCsv(const Report& report, Output& output) {
  std::vector<const Table*> tables;
  for (const Table& table : report.tables) {
    if (table.is_of_suspects) continue;
    if (!table.path.empty() && table.form == Table::Form::kRows) tables.push_back(&table);
  }
  if (tables.empty()) {
    PrintCsvRecords(report, output);
  } else {
    PrintCsvTables(tables, output);
  }
}

void FoldRowsIntoRecords(Report& report) {
  for (Table& table : report.tables) {
    if (table.path.empty() || table.form != Table::Form::kRows) continue;
    Table record{.path = "."};
    record.AddField({table.path, ""}, RowList(table));
    table = std::move(record);
  }
}

}  // namespace kmem
