#include "kmem/analysis/query/report.h"

#include <algorithm>

namespace kmem {

Value::Value() = default;
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

Value::Value(std::nullopt_t /*unknown*/) {}
Value::Value(bool value) : data(value) {}
Value::Value(double value) : data(value) {}
Value::Value(std::string value) : data(std::move(value)) {}
Value::Value(std::string_view value) : data(std::string(value)) {}
Value::Value(const char* value) : data(std::string(value)) {}
Value::Value(List value) : data(std::move(value)) {}
Value::Value(Object value) : data(std::move(value)) {}

Value Percent(uint64_t part, uint64_t whole) {
  if (whole == 0) return {};
  // Dividing first makes the whole exactly 100, however large it is.
  return static_cast<double>(part) / static_cast<double>(whole) * 100;
}

void Table::AddField(Column column, Value value) {
  form = Form::kRecord;
  columns.push_back(std::move(column));
  rows.resize(1);
  rows.front().push_back(std::move(value));
}

void Table::ForEachRow(const RowVisitor& visit, size_t most) const {
  size_t left = std::min(most, size());
  const auto counted = [&](const TableRow& row) { return visit(row) && --left != 0; };
  if (left == 0) return;
  if (stream) return stream->visit(counted);
  for (const TableRow& row : rows) {
    if (!counted(row)) return;
  }
}

void Table::Limit(uint64_t most) {
  if (form == Form::kRecord || is_whole) return;
  const auto kept = static_cast<size_t>(std::min<uint64_t>(most, size()));
  rows_cut += size() - kept;
  text_rows.reset();
  if (stream) {
    stream->count = kept;
  } else {
    rows.resize(kept);
  }
}

void Table::HoldRows() {
  if (!stream) return;
  ForEachRow([this](const TableRow& row) {
    rows.push_back(row);
    return true;
  });
  stream.reset();
}

void Report::KeepOnly(std::string_view path) {
  std::erase_if(tables, [path](const Table& table) { return table.path != path; });
  for (Table& table : tables) table.is_of_suspects = false;
}

void Report::Limit(std::optional<uint64_t> most_rows) {
  if (!most_rows) return;
  for (Table& table : tables) table.Limit(*most_rows);
}

}  // namespace kmem
