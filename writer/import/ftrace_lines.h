#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "kmem/writer/import/file_cursor.h"

namespace kmem {

// The lines of a text file of any size, however they end, and without what terminals and web pages
// leave in them: colours, NULs, byte-order marks and no-break spaces.
class FtraceLines {
 public:
  // `file` must outlive this.
  explicit FtraceLines(const InputFile& file) : cursor_(file, 0, UINT64_MAX) {}

  // It lasts until the next call. Only the start of a very long line is given.
  std::optional<std::string_view> Next();

  // These describe the latest line.
  uint64_t number() const { return number_; }
  bool ended() const { return ended_; }

  uint64_t nuls() const { return nuls_; }  // So far.

 private:
  void SkipLineEnd();
  std::string_view Clean(std::string_view line);

  FileCursor cursor_;
  std::string cleaned_;
  uint64_t number_ = 0;
  uint64_t nuls_ = 0;
  bool ended_ = true;
};

}  // namespace kmem
