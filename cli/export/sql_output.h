#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// What the SQL exports write to. It knows nothing of allocations.
namespace kmem {

enum class SqlType : uint8_t { kInteger, kBoolean, kText };

struct SqlLayout {
  struct Column {
    const char* name;
    SqlType type;
  };

  const char* name;
  std::vector<Column> columns;
  size_t key_columns = 0;  // So many of the first columns tell the rows apart, and are never null.
};

// The output adds this column to every table, after its own.
inline constexpr const char* kCaptureIdColumn = "capture_id";

// Takes one table's rows: each cell in the order of the columns, and then EndRow.
class SqlRows {
 public:
  virtual ~SqlRows() = default;

  virtual void AddNull() = 0;
  virtual void AddInteger(int64_t value) = 0;       // Or a boolean, as 0 or 1.
  virtual void AddText(std::string_view utf8) = 0;  // It is copied.
  virtual void EndRow() = 0;
};

// Its memory does not grow with the rows. Nothing appears, and no earlier file changes, until
// Commit. Every failure is an Error.
class SqlOutput {
 public:
  virtual ~SqlOutput() = default;

  // The result lives as long as the output. Several tables may be filled at once.
  virtual SqlRows& AddTable(const SqlLayout& layout) = 0;
  virtual void Commit() = 0;
};

// One database. `capture_id` is of letters and digits.
std::unique_ptr<SqlOutput> MakeSqliteOutput(const std::string& path, std::string capture_id);
// A folder with TABLE.parquet for each table.
std::unique_ptr<SqlOutput> MakeParquetOutput(const std::string& folder, std::string capture_id);

}  // namespace kmem
