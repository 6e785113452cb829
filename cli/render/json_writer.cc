#include "kmem/cli/render/json_writer.h"

#include <array>
#include <charconv>
#include <cmath>

#include <fmt/core.h>

#include "kmem/cli/render/escape.h"

namespace kmem {
namespace {

struct JsonAppender {
  std::string& out;

  void operator()(std::monostate /*unknown*/) const { out += "null"; }
  void operator()(bool value) const { out += value ? "true" : "false"; }
  void operator()(const std::string& text) const { AppendJsonString(out, text); }

  template <std::integral T>
  void operator()(T value) const {
    std::array<char, 24> digits{};
    out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  }

  // Twelve digits hide the last bits, in which x87 arithmetic differs from other hosts'.
  void operator()(double value) const {
    out += std::isfinite(value) ? fmt::format("{:.12g}", value) : "null";
  }

  void operator()(const Value::List& list) const {
    out += '[';
    for (const Value& item : list) {
      if (&item != list.data()) out += ',';
      AppendJson(out, item);
    }
    out += ']';
  }

  void operator()(const Value::Object& object) const {
    out += '{';
    for (const auto& member : object) {
      if (&member != object.data()) out += ',';
      AppendJsonString(out, member.first);
      out += ':';
      AppendJson(out, member.second);
    }
    out += '}';
  }
};

}  // namespace

void AppendJson(std::string& out, const Value& value) { std::visit(JsonAppender{out}, value.data); }

Value RowObject(const Table& table, const std::vector<Value>& row) {
  Value::Object object;
  object.reserve(table.columns.size());
  for (size_t i = 0; i < table.columns.size(); ++i) {
    if (!table.columns[i].key.empty()) object.emplace_back(table.columns[i].key, row.at(i));
  }
  return object;
}

void AppendJsonRow(std::string& out, const Table& table, const TableRow& row) {
  const char* separator = "";
  out += '{';
  for (size_t i = 0; i < table.columns.size(); ++i) {
    if (table.columns[i].key.empty()) continue;
    AppendJsonString(out += std::exchange(separator, ","), table.columns[i].key);
    AppendJson(out += ':', row.at(i));
  }
  out += '}';
}

Value RowList(const Table& table) {
  Value::List rows;
  table.ForEachRow([&](const TableRow& row) {
    rows.push_back(RowObject(table, row));
    return true;
  });
  return rows;
}

Value NoticeList(const std::vector<Notice>& notices) {
  Value::List list;
  for (const Notice& notice : notices) {
    list.emplace_back(Value::Object{{"kind", notice.kind}, {"message", notice.message}});
  }
  return list;
}

}  // namespace kmem
