// The numbers of fields and enums are those of parquet.thrift, whose names the comments give.
#include "kmem/cli/export/parquet_file.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "kmem/format/error.h"
#include "kmem/format/version.h"
#include "kmem/io/file.h"

namespace kmem {
namespace {

constexpr std::string_view kParquetMagic = "PAR1";
// These two bound the memory that a table takes.
constexpr int64_t kParquetGroupRows = 1 << 17;
constexpr size_t kParquetGroupTextBytes = size_t{8} << 20;
constexpr int kParquetZstdLevel = 6;

constexpr int kParquetDataPage = 0;
constexpr int kParquetDictionaryPage = 2;
constexpr int kParquetZstd = 6;
constexpr int kParquetOptional = 1;
constexpr int kParquetUtf8 = 0;

int ParquetPhysicalType(SqlType type) {
  constexpr int kBoolean = 0;
  constexpr int kInt64 = 2;
  constexpr int kByteArray = 6;
  if (type == SqlType::kText) return kByteArray;
  return type == SqlType::kBoolean ? kBoolean : kInt64;
}

int32_t NumberOfEncoding(ParquetEncoding encoding) { return static_cast<int32_t>(encoding); }

ThriftStruct ParquetSchemaElement(const SqlLayout::Column& column) {
  ThriftStruct element;
  element
      .I32(1, ParquetPhysicalType(column.type))  // type
      .I32(3, kParquetOptional)                  // repetition_type
      .Binary(4, column.name);                   // name
  if (column.type == SqlType::kText) {
    element
        .I32(6, kParquetUtf8)                       // converted_type
        .Struct(10, ThriftStruct().Struct(1, {}));  // logicalType: STRING
  }
  return element;
}

}  // namespace

ParquetFile::ParquetFile(const std::string& path, std::vector<SqlLayout::Column> columns,
                         Compressor& compressor)
    : file_(path, OutputFile::Appear::kOnCommit),
      compressor_(compressor),
      layout_(std::move(columns)) {
  for (const SqlLayout::Column& column : layout_) columns_.emplace_back(column.type);
  Write(kParquetMagic);
}

void ParquetFile::EndRow() {
  cells_ = 0;
  if (++group_rows_ == kParquetGroupRows || text_bytes_ >= kParquetGroupTextBytes) WriteRowGroup();
}

void ParquetFile::Write(std::string_view bytes) {
  WriteAll(file_.fd(), bytes, file_.name());
  offset_ += static_cast<int64_t>(bytes.size());
}

void ParquetFile::WritePage(int type, std::span<const std::string_view> pieces, int header_field,
                            const ThriftStruct& header) {
  int64_t bytes = 0;
  for (const std::string_view piece : pieces) bytes += static_cast<int64_t>(piece.size());
  const std::string compressed = compressor_.Compress(pieces, kParquetZstdLevel);
  ThriftStruct page;
  page.I32(1, type)                                     // type
      .I32(2, bytes)                                    // uncompressed_page_size
      .I32(3, static_cast<int64_t>(compressed.size()))  // compressed_page_size
      .Struct(header_field, header);
  const std::string encoded = page.Encoded();
  Write(encoded + compressed);
  uncompressed_bytes_ += static_cast<int64_t>(encoded.size()) + bytes;
}

// Returns its ColumnChunk.
ThriftStruct ParquetFile::WriteColumn(size_t index) {
  const ParquetChunk chunk = columns_[index].TakeChunk();
  const int32_t plain = NumberOfEncoding(ParquetEncoding::kPlain);
  const int32_t rle = NumberOfEncoding(ParquetEncoding::kRle);
  std::vector<int32_t> encodings = {rle, NumberOfEncoding(chunk.encoding)};
  const int64_t start = offset_;
  const int64_t uncompressed_before = uncompressed_bytes_;
  if (chunk.dictionary_values != 0) {
    ThriftStruct header;
    header
        .I32(1, static_cast<int64_t>(chunk.dictionary_values))  // num_values
        .I32(2, plain);                                         // encoding
    const std::array<std::string_view, 1> pieces = {chunk.dictionary};
    WritePage(kParquetDictionaryPage, pieces, 7, header);  // dictionary_page_header
    encodings.push_back(plain);
  }
  const int64_t data_start = offset_;
  ThriftStruct header;
  header
      .I32(1, group_rows_)                       // num_values
      .I32(2, NumberOfEncoding(chunk.encoding))  // encoding
      .I32(3, rle)                               // definition_level_encoding
      .I32(4, rle);                              // repetition_level_encoding
  const std::array<std::string_view, 2> pieces = {chunk.levels, chunk.values};
  WritePage(kParquetDataPage, pieces, 5, header);  // data_page_header

  ThriftStruct statistics;
  statistics.I64(3, static_cast<int64_t>(chunk.nulls));  // null_count
  if (chunk.range) {
    statistics.Binary(5, chunk.range->second).Binary(6, chunk.range->first);  // max_, min_value
  }
  const std::array<std::string, 1> path = {layout_[index].name};
  ThriftStruct column;
  column
      .I32(1, ParquetPhysicalType(layout_[index].type))     // type
      .I32List(2, encodings)                                // encodings
      .BinaryList(3, path)                                  // path_in_schema
      .I32(4, kParquetZstd)                                 // codec
      .I64(5, group_rows_)                                  // num_values
      .I64(6, uncompressed_bytes_ - uncompressed_before)    // total_uncompressed_size
      .I64(7, offset_ - start)                              // total_compressed_size
      .I64(9, data_start);                                  // data_page_offset
  if (chunk.dictionary_values != 0) column.I64(11, start);  // dictionary_page_offset
  column.Struct(12, statistics);                            // statistics
  return ThriftStruct().I64(2, 0).Struct(3, column);        // file_offset (unused), meta_data
}

void ParquetFile::WriteRowGroup() {
  const int64_t uncompressed_before = uncompressed_bytes_;
  std::vector<ThriftStruct> chunks;
  for (size_t i = 0; i < columns_.size(); ++i) chunks.push_back(WriteColumn(i));
  row_groups_.emplace_back()
      .StructList(1, chunks)                              // columns
      .I64(2, uncompressed_bytes_ - uncompressed_before)  // total_byte_size
      .I64(3, group_rows_);                               // num_rows
  rows_ += std::exchange(group_rows_, 0);
  text_bytes_ = 0;
}

void ParquetFile::Finish() {
  if (group_rows_ != 0) WriteRowGroup();
  std::vector<ThriftStruct> schema(1);
  schema[0].Binary(4, "schema").I32(5, static_cast<int64_t>(layout_.size()));  // name, num_children
  for (const SqlLayout::Column& column : layout_) schema.push_back(ParquetSchemaElement(column));
  // TYPE_ORDER, without which readers do not trust min_value and max_value.
  const std::vector<ThriftStruct> orders(layout_.size(), ThriftStruct().Struct(1, {}));
  ThriftStruct metadata;
  metadata
      .I32(1, 1)                                                    // version
      .StructList(2, schema)                                        // schema
      .I64(3, rows_)                                                // num_rows
      .StructList(4, row_groups_)                                   // row_groups
      .Binary(6, fmt::format("kmem-report version {}", Version()))  // created_by
      .StructList(7, orders);                                       // column_orders
  std::string footer = metadata.Encoded();
  AppendLittleEndian(footer, footer.size(), 4);
  Write(footer.append(kParquetMagic));
  file_.Sync();
}

}  // namespace kmem
