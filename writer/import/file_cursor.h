#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kmem/format/bytes.h"
#include "kmem/io/input_file.h"

namespace kmem {

// Walks a part of an untrusted file through a small buffer. Views that it returns last until the
// next call. `file` must outlive the cursor.
class FileCursor {
 public:
  static constexpr size_t kDefaultBufferBytes = size_t{128} << 10;

  // The part is cut to the file's size.
  FileCursor(const InputFile& file, uint64_t offset, uint64_t size,
             ByteOrder order = ByteOrder::kLittle, size_t buffer_bytes = kDefaultBufferBytes);

  uint64_t offset() const { return offset_; }
  uint64_t remaining() const { return end_ - offset_; }
  void set_order(ByteOrder order) { order_ = order; }

  // What comes next: at least `count` bytes unless the part ends first, and often more.
  std::string_view Peek(size_t count) {
    if (ahead_.size() < count) Fill(count);
    return ahead_;
  }

  // Walks `bytes` in place of the rest of the part.
  void Substitute(std::string bytes) {
    buffer_ = std::move(bytes);
    ahead_ = buffer_;
    end_ = offset_ + buffer_.size();
  }

  // These throw Error, without the file's name, rather than pass the end.
  void Skip(uint64_t count) {
    if (count > remaining()) FailAtEnd();
    offset_ += count;
    ahead_.remove_prefix(count < ahead_.size() ? static_cast<size_t>(count) : ahead_.size());
  }
  std::string_view Take(uint64_t count);
  std::string_view CString();
  uint8_t U8() { return static_cast<uint8_t>(Take(1).front()); }
  uint16_t U16() { return Load<uint16_t>(Take(2).data(), order_); }
  uint32_t U32() { return Load<uint32_t>(Take(4).data(), order_); }
  uint64_t U64() { return Load<uint64_t>(Take(8).data(), order_); }

  FileCursor(const FileCursor&) = delete;
  FileCursor& operator=(const FileCursor&) = delete;

 private:
  void Fill(size_t count);
  [[noreturn]] void FailAtEnd() const;

  const InputFile& file_;
  uint64_t offset_;
  uint64_t end_;
  ByteOrder order_;
  size_t buffer_bytes_;
  std::string buffer_;
  std::string_view ahead_;  // The part of buffer_ from offset_ on.
};

}  // namespace kmem
