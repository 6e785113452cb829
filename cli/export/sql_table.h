#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "kmem/cli/export/sql_output.h"

namespace kmem {

// As in JSON, U+FFFD stands for each byte that is not UTF-8. DuckDB would refuse the whole file.
void AddSqlText(SqlRows& rows, std::string_view text);

// How a C++ type becomes a cell. Whatever is not a number is text.
template <typename T>
struct SqlCell {
  static constexpr SqlType kType = SqlType::kText;
  static void Add(SqlRows& rows, std::string_view text) { AddSqlText(rows, text); }
};

template <std::integral T>
struct SqlCell<T> {
  static constexpr SqlType kType = std::same_as<T, bool> ? SqlType::kBoolean : SqlType::kInteger;
  static void Add(SqlRows& rows, T value) {
    if constexpr (std::same_as<T, uint64_t>) {
      // No true size or time is so large, and a negative one would spoil every sum.
      if (value > INT64_MAX) return rows.AddNull();
    }
    rows.AddInteger(static_cast<int64_t>(value));
  }
};

template <typename T>
struct SqlCell<std::optional<T>> {
  static constexpr SqlType kType = SqlCell<T>::kType;
  static void Add(SqlRows& rows, const std::optional<T>& value) {
    value ? SqlCell<T>::Add(rows, *value) : rows.AddNull();
  }
};

// A name, and a lambda without captures that takes a Row. What that returns is the column's type.
template <typename Row>
struct SqlColumn {
  template <typename Get>
  SqlColumn(const char* name, Get /*get*/) {
    using Cell = SqlCell<std::remove_cvref_t<std::invoke_result_t<Get, const Row&>>>;
    layout = {name, Cell::kType};
    add = [](SqlRows& rows, const Row& row) { Cell::Add(rows, Get()(row)); };
  }

  SqlLayout::Column layout{};
  void (*add)(SqlRows&, const Row&) = nullptr;
};

// A table of an output, in whichever format that has.
template <typename Row>
class SqlTable {
 public:
  // `key_columns` is as in SqlLayout.
  SqlTable(SqlOutput& output, const char* name, size_t key_columns,
           std::vector<SqlColumn<Row>> columns)
      : columns_(std::move(columns)) {
    SqlLayout layout{name, {}, key_columns};
    for (const SqlColumn<Row>& column : columns_) layout.columns.push_back(column.layout);
    rows_ = &output.AddTable(layout);
  }

  void Add(const Row& row) {
    for (const SqlColumn<Row>& column : columns_) column.add(*rows_, row);
    rows_->EndRow();
  }

 private:
  std::vector<SqlColumn<Row>> columns_;
  SqlRows* rows_ = nullptr;
};

template <typename T>
std::optional<T> NullUnless(bool known, T value) {
  return known ? std::optional<T>(std::move(value)) : std::nullopt;
}

inline std::optional<std::string_view> NullIfEmpty(std::string_view text) {
  return NullUnless(!text.empty(), text);
}

// For the ids whose 0 stands for unknown.
template <typename Id>
std::optional<uint32_t> SqlId(Id id) {
  return NullUnless(id != Id{}, static_cast<uint32_t>(id));
}

// SQLite and Spark have no unsigned integers, so an address keeps its bits and may be negative.
inline int64_t SqlAddress(uint64_t address) { return static_cast<int64_t>(address); }

}  // namespace kmem
