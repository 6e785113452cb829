#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

#include "kmem/format/bytes.h"

namespace kmem {

// A copy of a column of varints, followed by bytes that end no varint. Short numbers can then be
// read with no check of the bounds: at the end, the check for a longer number takes its place.
class PaddedColumn {
 public:
  explicit PaddedColumn(const char* what) : what_(what) {}

  void Assign(std::string_view bytes) {
    bytes_.reserve(bytes.size() + kPaddingBytes);
    bytes_.assign(bytes).append(kPaddingBytes, '\x80');
  }

  const char* begin() const { return bytes_.data(); }
  const char* end() const { return bytes_.data() + bytes_.size() - kPaddingBytes; }

  // Each reads the varint at `at`, which lies from begin to end, and moves `at` past it.
  [[gnu::always_inline]] uint64_t Short(const char*& at) const {
    const uint64_t first = static_cast<uint8_t>(at[0]);
    if (first < 0x80) [[likely]] {
      ++at;
      return first;
    }
    if (const uint64_t second = static_cast<uint8_t>(at[1]); second < 0x80) [[likely]] {
      at += 2;
      return first - 0x80 + (second << 7);
    }
    return Checked(at);
  }

  // For numbers of one byte or two, in no order that a processor could foresee.
  [[gnu::always_inline]] uint64_t Mixed(const char*& at) const {
    const uint64_t first = static_cast<uint8_t>(at[0]);
    const uint64_t second = static_cast<uint8_t>(at[1]);
    if ((first & second) >= 0x80) [[unlikely]] {
      return Checked(at);
    }
    const uint64_t has_second = first >> 7;
    at += 1 + has_second;
    return (first & 0x7f) | (second << 7 & -has_second);
  }

  // For numbers whose length cannot be foreseen: up to eight bytes take no branch.
  [[gnu::always_inline]] uint64_t Long(const char*& at) const {
    uint64_t word = Load<uint64_t>(at, ByteOrder::kLittle);
    const uint64_t last_bytes = ~word & 0x8080808080808080;
    if (last_bytes == 0) [[unlikely]] {
      return Checked(at);
    }
    at += std::countr_zero(last_bytes) / 8 + 1;
    word &= last_bytes ^ (last_bytes - 1);
    word = (word & 0x007f007f007f007f) | (word & 0x7f007f007f007f00) >> 1;
    word = (word & 0x00003fff00003fff) | (word & 0x3fff00003fff0000) >> 2;
    return (word & 0x000000000fffffff) | (word & 0x0fffffff00000000) >> 4;
  }

  [[noreturn]] void FailRange() const {
    ByteCursor::Fail(what_, "holds a number that is out of range");
  }

 private:
  static constexpr size_t kPaddingBytes = 8;

  [[gnu::always_inline]] uint64_t Checked(const char*& at) const {
    const auto [value, after] = ByteCursor::LongVarint(at, end(), what_);
    at = after;
    return value;
  }

  std::string bytes_;
  const char* what_;
};

}  // namespace kmem
