#pragma once

#include <cstdint>
#include <memory>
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
  int fd() const { return fd_.get(); }  // Negative once a FileShelf has taken it.

  // Both give fewer bytes than asked only at the end of the file.
  size_t ReadAt(uint64_t offset, std::span<char> into) const;
  std::string Read(uint64_t offset, uint64_t count) const;

 private:
  friend class FileShelf;
  struct Shelved;

  UniqueFd fd_;
  std::shared_ptr<const Shelved> shelved_;
  std::string name_;
  uint64_t size_ = 0;
};

// Lets a program hold more files than it may have open.
class FileShelf {
 public:
  FileShelf();

  // The first files keep their descriptors, because a recorder's --keep may delete them meanwhile.
  // A later one is opened again for each read. If it has no name, as an unpacked copy has not, it
  // moves into one temporary file with the others.
  void Add(InputFile& file);

 private:
  uint64_t descriptors_left_ = 0;
  std::shared_ptr<UniqueFd> copies_;
  uint64_t copied_bytes_ = 0;
};

}  // namespace kmem
