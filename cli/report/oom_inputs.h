#pragma once

#include <string>
#include <vector>

#include "kmem/analysis/views/oom_logs.h"
#include "kmem/format/error.h"

namespace kmem {

struct OomInputs {
  std::vector<Notice> notices;
  bool damaged = false;
};

// Gives `logs` each log among `paths`. Throws Error before it reads any if one cannot be opened,
// and at the end if none was a kernel's log or a capture.
OomInputs ReadOomInputs(const std::vector<std::string>& paths, OomLogs& logs);

}  // namespace kmem
