#pragma once

#include <string>
#include <vector>

#include "kmem/cli/export/parquet_column.h"
#include "kmem/cli/export/sql_output.h"
#include "kmem/cli/export/thrift_struct.h"
#include "kmem/format/compression.h"
#include "kmem/io/output_file.h"

namespace kmem {

// Writes a flat table as Apache Parquet, one row group at a time, with zstd.
class ParquetFile {
 public:
  // `compressor` must outlive the file.
  ParquetFile(const std::string& path, std::vector<SqlLayout::Column> columns,
              Compressor& compressor);

  // Give each column one cell, and then end the row.
  void AddNull() { columns_[cells_++].AddNull(); }
  void AddInteger(int64_t value) { columns_[cells_++].AddInteger(value); }
  void AddText(std::string_view utf8) { text_bytes_ += columns_[cells_++].AddText(utf8); }
  void EndRow();

  // After this the file is whole and on the disk, but does not yet have its name.
  void Finish();
  void Commit() { file_.Commit(); }

 private:
  void Write(std::string_view bytes);
  void WritePage(int type, std::span<const std::string_view> pieces, int header_field,
                 const ThriftStruct& header);
  ThriftStruct WriteColumn(size_t index);
  void WriteRowGroup();

  OutputFile file_;
  Compressor& compressor_;
  std::vector<SqlLayout::Column> layout_;
  std::vector<ParquetColumn> columns_;
  std::vector<ThriftStruct> row_groups_;
  int64_t offset_ = 0;
  int64_t uncompressed_bytes_ = 0;  // Of all pages so far, with their headers.
  int64_t rows_ = 0;

  // Of the row group in hand.
  size_t cells_ = 0;
  int64_t group_rows_ = 0;
  size_t text_bytes_ = 0;
};

}  // namespace kmem
