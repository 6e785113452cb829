#include "kmem/cli/export/parquet_column.h"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <span>
#include <utility>

#include "kmem/cli/export/thrift_struct.h"

namespace kmem {
namespace {

// From the lowest bit of each byte up, and filled with zeros to a multiple of 8 values.
template <typename T>
void AppendBitPacked(std::string& out, std::span<const T> values, unsigned width) {
  const size_t end = out.size() + (values.size() + 7) / 8 * width;
  uint64_t word = 0;
  unsigned used = 0;
  for (const uint64_t value : values) {
    word |= value << used;
    used += width;
    if (used < 64) continue;
    AppendLittleEndian(out, word, 8);
    used -= 64;
    word = used == 0 ? 0 : value >> (width - used);
  }
  AppendLittleEndian(out, word, (used + 7) / 8);
  out.resize(end);
}

// The hybrid of runs and packed bits, in one piece: zstd finds the shorter runs.
template <typename T>
void AppendRleHybrid(std::string& out, std::span<const T> values, unsigned width) {
  if (std::adjacent_find(values.begin(), values.end(), std::not_equal_to()) == values.end()) {
    AppendUleb128(out, values.size() << 1);
    AppendLittleEndian(out, values.front(), (width + 7) / 8);
  } else {
    AppendUleb128(out, (values.size() + 7) / 8 << 1 | 1);
    AppendBitPacked(out, values, width);
  }
}

// Indexes take whole bytes. A repeated sequence of allocations is then a repeated string to zstd,
// which saves far more than the spare bits cost.
void EncodeDictionaryIndexes(std::span<const uint64_t> indexes, size_t count, ParquetChunk& chunk) {
  const auto width = static_cast<unsigned>((std::bit_width((count - 1) | 1) + 7) / 8 * 8);
  chunk.dictionary_values = count;
  chunk.encoding = ParquetEncoding::kRleDictionary;
  chunk.values += static_cast<char>(width);
  AppendRleHybrid(chunk.values, indexes, width);
}

// Differences wrap, as the format has it.
void AppendDeltaBinaryPacked(std::string& out, std::span<const uint64_t> values) {
  constexpr size_t kBlock = 128;
  constexpr size_t kMiniblock = 32;
  AppendUleb128(out, kBlock);
  AppendUleb128(out, kBlock / kMiniblock);
  AppendUleb128(out, values.size());
  AppendZigzag(out, static_cast<int64_t>(values.front()));
  for (size_t first = 1; first < values.size(); first += kBlock) {
    const size_t count = std::min(kBlock, values.size() - first);
    std::array<uint64_t, kBlock> deltas{};
    int64_t least = INT64_MAX;
    for (size_t i = 0; i < count; ++i) {
      deltas[i] = values[first + i] - values[first + i - 1];
      least = std::min(least, static_cast<int64_t>(deltas[i]));
    }
    for (size_t i = 0; i < count; ++i) deltas[i] -= static_cast<uint64_t>(least);
    AppendZigzag(out, least);
    const size_t widths_at = out.size();
    out.append(kBlock / kMiniblock, '\0');
    for (size_t at = 0; at < count; at += kMiniblock) {
      const std::span<const uint64_t> part(&deltas[at], kMiniblock);
      const auto bits = std::bit_width(*std::max_element(part.begin(), part.end()));
      // Whole bytes, as for indexes.
      const auto width = static_cast<unsigned>((bits + 7) / 8 * 8);
      out[widths_at + at / kMiniblock] = static_cast<char>(width);
      AppendBitPacked(out, part, width);
    }
  }
}

}  // namespace

void AppendLittleEndian(std::string& out, uint64_t value, size_t bytes) {
  std::array<char, 8> all{};
  for (size_t i = 0; i < all.size(); ++i) all[i] = static_cast<char>(value >> 8 * i);
  out.append(all.data(), bytes);
}

size_t ParquetColumn::AddText(std::string_view text) {
  present_.push_back(1);
  if (!values_.empty() && text == last_text_) {
    values_.push_back(values_.back());
    return 0;
  }
  last_text_ = text;
  const auto [entry, added] = texts_.try_emplace(last_text_, static_cast<uint32_t>(texts_.size()));
  values_.push_back(entry->second);
  if (!added) return 0;
  AppendLittleEndian(dictionary_, text.size(), 4);
  dictionary_ += text;
  return 4 + text.size();
}

// Sizes, ids and addresses repeat, and so get a dictionary. Times do not, but lie close together.
void ParquetColumn::EncodeIntegers(ParquetChunk& chunk) const {
  const auto [least, greatest] = std::minmax_element(
      values_.begin(), values_.end(),
      [](uint64_t a, uint64_t b) { return static_cast<int64_t>(a) < static_cast<int64_t>(b); });
  chunk.range.emplace();
  AppendLittleEndian(chunk.range->first, *least, 8);
  AppendLittleEndian(chunk.range->second, *greatest, 8);

  boost::unordered_flat_map<uint64_t, uint32_t> places;
  std::vector<uint64_t> indexes;
  indexes.reserve(values_.size());
  for (const uint64_t value : values_) {
    const auto [entry, added] = places.try_emplace(value, static_cast<uint32_t>(places.size()));
    indexes.push_back(entry->second);
    if (!added) continue;
    AppendLittleEndian(chunk.dictionary, value, 8);
    if (places.size() > values_.size() / 4) {
      chunk.dictionary.clear();
      chunk.encoding = ParquetEncoding::kDeltaBinaryPacked;
      return AppendDeltaBinaryPacked(chunk.values, values_);
    }
  }
  EncodeDictionaryIndexes(indexes, places.size(), chunk);
}

ParquetChunk ParquetColumn::TakeChunk() {
  ParquetChunk chunk{.nulls = present_.size() - values_.size()};
  std::string levels;
  AppendRleHybrid<uint8_t>(levels, present_, 1);
  AppendLittleEndian(chunk.levels, levels.size(), 4);
  chunk.levels += levels;
  if (type_ == SqlType::kBoolean) {
    AppendBitPacked<uint64_t>(chunk.values, values_, 1);
  } else if (type_ == SqlType::kInteger && !values_.empty()) {
    EncodeIntegers(chunk);
  } else if (!values_.empty()) {
    chunk.dictionary = std::exchange(dictionary_, {});
    EncodeDictionaryIndexes(values_, texts_.size(), chunk);
  }
  present_.clear();
  values_.clear();
  texts_.clear();
  return chunk;
}

}  // namespace kmem
