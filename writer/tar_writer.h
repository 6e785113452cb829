#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct archive;

namespace kmem {

// Writes a POSIX tar forward only, each member in a single write.
class TarWriter {
 public:
  // `fd` stays the caller's. `name` is for messages.
  TarWriter(int fd, std::string name);
  TarWriter(const TarWriter&) = delete;
  TarWriter& operator=(const TarWriter&) = delete;

  void Add(const std::string& member, std::string_view bytes);
  void Close();

  const std::string& name() const { return name_; }
  uint64_t bytes_written() const { return bytes_written_; }

 private:
  void Check(bool succeeded) const;
  void WritePending();

  int fd_;
  std::string name_;
  uint64_t bytes_written_ = 0;
  std::string pending_;  // What libarchive has produced. It must outlive archive_.
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

}  // namespace kmem
