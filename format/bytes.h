#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "kmem/format/byte_order.h"

namespace kmem {

inline constexpr ByteOrder kHostByteOrder =
    std::endian::native == std::endian::big ? ByteOrder::kBig : ByteOrder::kLittle;

// Reads an unsigned integer at `at`, which need not be aligned. The caller checks the bounds.
template <typename T>
T Load(const char* at, ByteOrder order) {
  T value;
  std::memcpy(&value, at, sizeof value);
  if (order == kHostByteOrder) return value;
  if constexpr (sizeof value == 2) return __builtin_bswap16(value);
  if constexpr (sizeof value == 4) return __builtin_bswap32(value);
  if constexpr (sizeof value == 8) return __builtin_bswap64(value);
  return value;
}

// The same for a size of 1, 2, 4 or 8 that is known only at run time.
inline uint64_t LoadUnsigned(const char* at, size_t size, ByteOrder order) {
  if (size == 8) return Load<uint64_t>(at, order);
  if (size == 4) return Load<uint32_t>(at, order);
  return size == 2 ? Load<uint16_t>(at, order) : Load<uint8_t>(at, order);
}

inline uint64_t AllOnes(size_t size_bytes) {
  return size_bytes >= 8 ? ~uint64_t{0} : (uint64_t{1} << (8 * size_bytes)) - 1;
}

inline uint64_t SignExtend(uint64_t value, size_t size_bytes) {
  const uint64_t sign = (AllOnes(size_bytes) >> 1) + 1;
  return ((value & AllOnes(size_bytes)) ^ sign) - sign;
}

// Maps a two's-complement difference to a number that is small when the difference is.
inline uint64_t ZigZag(uint64_t value) { return (value << 1) ^ (0 - (value >> 63)); }
inline uint64_t UnZigZag(uint64_t value) { return (value >> 1) ^ (0 - (value & 1)); }

inline void AppendVarint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

// A varint length, then the bytes.
inline void AppendSized(std::string& out, std::string_view bytes) {
  AppendVarint(out, bytes.size());
  out.append(bytes);
}

// Walks untrusted bytes, and throws Error rather than pass their end. `bytes` and `what`, which
// names them in messages, must outlive the cursor.
class ByteCursor {
 public:
  ByteCursor(std::string_view bytes, const char* what, ByteOrder order = ByteOrder::kLittle)
      : at_(bytes.data()), end_(bytes.data() + bytes.size()), what_(what), order_(order) {}

  size_t remaining() const { return static_cast<size_t>(end_ - at_); }
  bool empty() const { return at_ == end_; }
  std::string_view rest() const { return {at_, remaining()}; }

  std::string_view Take(uint64_t count) {
    if (count > remaining()) Fail(what_, "ends too soon");
    const std::string_view taken(at_, static_cast<size_t>(count));
    at_ += taken.size();
    return taken;
  }
  uint8_t U8() { return static_cast<uint8_t>(Take(1).front()); }
  uint16_t U16() { return Load<uint16_t>(Take(2).data(), order_); }
  uint32_t U32() { return Load<uint32_t>(Take(4).data(), order_); }
  uint64_t U64() { return Load<uint64_t>(Take(8).data(), order_); }

  // Nearly all have one or two bytes.
  [[gnu::always_inline]] uint64_t Varint() {
    if (end_ - at_ >= 2) [[likely]] {
      const uint64_t first = static_cast<uint8_t>(at_[0]);
      if (first < 0x80) [[likely]] {
        ++at_;
        return first;
      }
      if (const uint64_t second = static_cast<uint8_t>(at_[1]); second < 0x80) {
        at_ += 2;
        return (first & 0x7f) | second << 7;
      }
    }
    const auto [value, after] = LongVarint(at_, end_, what_);
    at_ = after;
    return value;
  }
  // A varint that indexes something of `limit` entries.
  [[gnu::always_inline]] uint32_t Index(size_t limit) {
    const uint64_t value = Varint();
    if (value >= limit) Fail(what_, "holds a number that is out of range");
    return static_cast<uint32_t>(value);
  }
  std::string_view Sized() { return Take(Varint()); }

  // Text up to a NUL, which is consumed.
  std::string_view CString() {
    const size_t length = rest().find('\0');
    if (length == std::string_view::npos) Fail(what_, "holds a string with no end");
    return Take(length + 1).substr(0, length);
  }

 private:
  friend class PaddedColumn;

  // Static, so that a cursor's address is never taken and it can stay in registers.
  static std::pair<uint64_t, const char*> LongVarint(const char* at, const char* end,
                                                     const char* what);
  [[noreturn]] static void Fail(const char* what, const char* problem);

  const char* at_;
  const char* end_;
  const char* what_;
  ByteOrder order_;
};

}  // namespace kmem
