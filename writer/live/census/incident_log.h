#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kmem/io/unique_fd.h"
#include "kmem/writer/live/census/snapshot_files.h"

namespace kmem {

// Follows the kernel's log, and keeps its reports of OOM kills and failed allocations. The rest may
// be private. A report has no frame, so it is taken to reach from its first line to its last.
class IncidentLog {
 public:
  // Adds `kernel_log`, with what has come since the last call.
  void AddNews(SnapshotFiles& files);
  // Whether there is any, once AddNews has been called.
  bool HasNews();

 private:
  void TakeRecord(std::string_view record, std::string& kept);
  bool Keeps(uint64_t time_us, std::string_view message);

  int Gather();  // Returns the error that ended it, or 0.

  UniqueFd log_;
  std::string news_;
  bool overrun_ = false;

  // Reports of several CPUs may be mixed.
  bool in_oom_report_ = false;
  uint64_t open_failures_ = 0;
  bool in_tail_ = false;  // Among the lines that only some kernels put at a report's end.
  uint64_t lines_left_ = 0;
  uint64_t last_us_ = 0;
};

}  // namespace kmem
