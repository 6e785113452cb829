#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kmem/analysis/views/oom_logs.h"
#include "kmem/format/error.h"

namespace kmem {

struct OomInputs {
  std::vector<Notice> notices;
  bool damaged = false;
};

// Hears of the segments of a recording with events before its log is read, and of none after.
using RecordingListener = std::function<void(const std::vector<std::string>& paths)>;

// Gives `logs` each log among `paths`. Throws Error before it reads any if one cannot be opened,
// and at the end if none was a kernel's log or a capture.
OomInputs ReadOomInputs(const std::vector<std::string>& paths, OomLogs& logs,
                        const RecordingListener& listener = nullptr);

}  // namespace kmem
