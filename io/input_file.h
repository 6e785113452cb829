#pragma once

#include <cstdint>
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

}  // namespace kmem
