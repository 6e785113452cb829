#pragma once

#include <string>
#include <vector>

#include "kmem/format/facts.h"

namespace kmem {

// What the options of `perf record` say about the events in its file.
struct PerfCommandLine {
  Scope scope;
  bool per_thread = false;       // A buffer for each thread, and not for each CPU.
  bool switches_output = false;  // The file is one of several.
  bool pauses = false;           // Events were switched off, and on again.
};

// The scope is unknown for the command line of any other program.
PerfCommandLine ParsePerfCommandLine(const std::vector<std::string>& words);

}  // namespace kmem
