#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/cli/export/sql_output.h"

namespace kmem {

// As parquet.thrift numbers them.
enum class ParquetEncoding : int32_t {
  kPlain = 0,
  kRle = 3,
  kDeltaBinaryPacked = 5,
  kRleDictionary = 8,
};

// One column of one row group, before compression.
struct ParquetChunk {
  std::string dictionary;
  size_t dictionary_values = 0;  // 0 if there is no dictionary.
  std::string levels;            // Which cells are null. The data page starts with them.
  std::string values;
  ParquetEncoding encoding = ParquetEncoding::kPlain;
  size_t nulls = 0;
  std::optional<std::pair<std::string, std::string>> range;  // Of integers: least and greatest.
};

// Gathers the cells of a column, and encodes them.
class ParquetColumn {
 public:
  explicit ParquetColumn(SqlType type) : type_(type) {}

  void AddNull() { present_.push_back(0); }
  void AddInteger(int64_t value) {
    present_.push_back(1);
    values_.push_back(static_cast<uint64_t>(value));
  }
  // Returns by how many bytes the dictionary grew.
  size_t AddText(std::string_view text);

  // Of the cells since the last call.
  ParquetChunk TakeChunk();

 private:
  void EncodeIntegers(ParquetChunk& chunk) const;

  SqlType type_;
  std::vector<uint8_t> present_;  // For each cell, 1 or 0.
  std::vector<uint64_t> values_;  // For each that is present. Of text, its place in the dictionary.
  boost::unordered_flat_map<std::string, uint32_t> texts_;
  std::string last_text_;
  std::string dictionary_;
};

void AppendLittleEndian(std::string& out, uint64_t value, size_t bytes);

}  // namespace kmem
