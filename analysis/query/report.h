#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "kmem/format/error.h"

namespace kmem {

// A cell of a table, with JSON's types. The default is null, which means unknown. An address is
// the string that Hex gives.
struct Value {
  using List = std::vector<Value>;
  using Object = std::vector<std::pair<std::string, Value>>;

  // Out of line, so that each view does not compile the variant's code again.
  Value();
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  // NOLINTBEGIN(google-explicit-constructor): rows are written as lists of plain values.
  Value(std::nullopt_t);
  Value(bool value);
  Value(double value);
  Value(std::string value);
  Value(std::string_view value);
  Value(const char* value);
  Value(List value);
  Value(Object value);
  template <std::signed_integral T>
  Value(T value) : data(int64_t{value}) {}
  template <std::unsigned_integral T>
  Value(T value) : data(uint64_t{value}) {}
  template <typename T>
  Value(const std::optional<T>& value) : Value(value ? Value(*value) : Value()) {}
  // NOLINTEND(google-explicit-constructor)

  bool is_null() const { return data.index() == 0; }

  std::variant<std::monostate, bool, int64_t, uint64_t, double, std::string, List, Object> data;
};

// 100 * part / whole; null when `whole` is 0.
Value Percent(uint64_t part, uint64_t whole);

// How text and HTML show a number. JSON and CSV always give it exactly.
enum class Unit {
  kPlain,     // As it is; text too.
  kBytes,     // "1.5 MiB"
  kPercent,   // "12.5%"
  kDuration,  // Nanoseconds, as "340 us".
  kTime,      // Nanoseconds on the capture's clock, as seconds.
  kHex,       // A pfn, as the kernel prints it.
};

struct Column {
  std::string key;    // In JSON and CSV. Empty for a column that only people see.
  std::string title;  // In text and HTML. Empty for a column that only programs see.
  Unit unit = Unit::kPlain;
};

using TableRow = std::vector<Value>;
using RowVisitor = std::function<bool(const TableRow&)>;  // False stops the visit.

struct Table {
  enum class Form {
    kRows,    // JSON: an array of objects.
    kRecord,  // One row, shown as a line for each column. JSON: an object.
  };

  // Where JSON puts it: "slab.callers". A record with the path "." joins the top level, and a
  // table with no path is only for people.
  std::string path;
  std::string title;  // Empty for a table that only programs see.
  Form form = Form::kRows;
  std::vector<Column> columns;
  std::vector<TableRow> rows;
  // In place of `rows`, for a table that may be long: its cells are made while they are printed,
  // and only for the rows that are. It may refer to the replay that the table came from.
  struct Stream {
    size_t count = 0;
    std::function<void(const RowVisitor&)> visit;
  };
  std::optional<Stream> stream;
  size_t rows_cut = 0;  // By Limit.
  // Text shows this many rows and says how many it left out. JSON and CSV hold them all.
  std::optional<size_t> text_rows;
  std::string note;         // A remark for people, below the table.
  bool is_picture = false;  // Drawn with letters. A renderer that can draw it leaves this out.
  bool is_whole = false;    // Its rows are parts of one thing, such as a sum, so Limit spares it.
  // HTML gives it a section of its own. CSV leaves it out: it joins all tables into one, so this
  // would move the columns that scripts read.
  bool is_of_suspects = false;

  // Makes this a record, and adds one line to it.
  void AddField(Column column, Value value);

  // Streams a row for each item. `fill(item, row)` appends its cells.
  template <typename Items, typename Fill>
  void StreamRows(Items items, Fill fill) {
    const auto held = std::make_shared<const Items>(std::move(items));
    stream = {held->size(), [held, fill = std::move(fill)](const RowVisitor& visit) {
                TableRow row;
                for (const auto& item : *held) {
                  row.clear();
                  fill(item, row);
                  if (!visit(row)) return;
                }
              }};
  }

  // These serve for `rows` and for a stream.
  size_t size() const { return stream ? stream->count : rows.size(); }
  void ForEachRow(const RowVisitor& visit, size_t most = SIZE_MAX) const;
  // Keeps the first rows, and has every format show them all.
  void Limit(uint64_t most);
  // Turns a stream into `rows`.
  void HoldRows();
};

// What a view yields, and every renderer prints.
struct Report {
  std::vector<Table> tables;
  std::vector<Notice> notices;

  void Limit(std::optional<uint64_t> most_rows);  // Of each table.
  void KeepOnly(std::string_view path);           // That table, which CSV then has too.
};

}  // namespace kmem
