#include "kmem/analysis/query/report.h"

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

}  // namespace kmem
