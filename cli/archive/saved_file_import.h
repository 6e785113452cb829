#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kmem/io/input.h"
#include "kmem/writer/capture_writer.h"

namespace kmem {

// Whether the file is text with a report of an OOM kill or a failed allocation.
bool HoldsLogIncidents(const InputFile& file);
// Whether it starts as dmesg, syslog or a console's log does.
bool StartsAsKernelLog(const InputFile& file);

// Stores the inputs of `account` and `oom` as they are, so that a later reader makes of them what
// it would have made of the files.
class SavedFileImport {
 public:
  // `writer` must outlive this.
  explicit SavedFileImport(CaptureWriter& writer) : writer_(&writer) {}

  // `input` is empty for a folder or a zip.
  void Add(const std::string& path, const std::optional<Input>& input);
  // Throws Error if nothing was of a known kind.
  std::vector<Notice> TakeNotices();
  uint64_t files() const { return files_; }

 private:
  void AddBundle(const std::string& path, const std::optional<Input>& tar);
  void Store(const InputFile& file);

  CaptureWriter* writer_;
  uint64_t files_ = 0;
  std::vector<Notice> notices_;
};

}  // namespace kmem
