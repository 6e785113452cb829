#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "kmem/io/unique_fd.h"

namespace kmem {

// A regular file to read at any offset, from any thread.
class InputFile {
 public:
  // `name` is for messages.
  InputFile(UniqueFd fd, std::string name);
  static InputFile FromBytes(std::string_view bytes, std::string name);

  const std::string& name() const { return name_; }
  uint64_t size() const { return size_; }
  int fd() const { return fd_.get(); }

  // Both give fewer bytes than asked only at the end of the file.
  size_t ReadAt(uint64_t offset, std::span<char> into) const;
  std::string Read(uint64_t offset, uint64_t count) const;

 private:
  UniqueFd fd_;
  std::string name_;
  uint64_t size_ = 0;
};

// The whole of a file that need not state its size, as in /proc. The first throws Error, and the
// second gives nothing and leaves errno set.
std::string ReadFile(const std::string& path);
std::optional<std::string> TryReadFile(const std::string& path);

// Throws Error, naming `name`, unless all of `bytes` went out.
void WriteAll(int fd, std::string_view bytes, const std::string& name);

// A file with no name in $TMPDIR or /tmp, or in memory where neither can be written.
UniqueFd MakeTemporaryFile();
// What messages call such a file when it holds a copy of `name`.
std::string TemporaryCopyName(const std::string& name);

}  // namespace kmem
