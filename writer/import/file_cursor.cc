#include "kmem/writer/import/file_cursor.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/format/error.h"
#include "kmem/format/limits.h"

namespace kmem {

FileCursor::FileCursor(const InputFile& file, uint64_t offset, uint64_t size, ByteOrder order,
                       size_t buffer_bytes)
    : file_(file),
      offset_(std::min(offset, file.size())),
      end_(offset_ + std::min(size, file.size() - offset_)),
      order_(order),
      buffer_bytes_(buffer_bytes) {}

void FileCursor::Fill(size_t count) {
  if (ahead_.size() == remaining()) return;
  const auto wanted =
      static_cast<size_t>(std::min<uint64_t>(std::max(count, buffer_bytes_), remaining()));
  if (buffer_.size() < wanted) buffer_.resize(wanted);
  const size_t got = file_.ReadAt(offset_, {buffer_.data(), wanted});
  if (got < wanted) end_ = offset_ + got;  // The file has shrunk.
  ahead_ = {buffer_.data(), got};
}

void FileCursor::FailAtEnd() const {
  throw Error(fmt::format("what starts at byte {} is cut short", offset_));
}

std::string_view FileCursor::Take(uint64_t count) {
  if (count > remaining()) FailAtEnd();
  if (count > limits::kMemberBytes) {
    throw Error(fmt::format("what starts at byte {} claims to be {} bytes long", offset_, count));
  }
  const std::string_view taken =
      Peek(static_cast<size_t>(count)).substr(0, static_cast<size_t>(count));
  Skip(count);
  return taken;
}

std::string_view FileCursor::CString() {
  constexpr size_t kLongest = 4096;
  const size_t length = Peek(kLongest).find('\0');
  if (length == std::string_view::npos) FailAtEnd();
  return Take(length + 1).substr(0, length);
}

}  // namespace kmem
