#pragma once

#include <string>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/report.h"

namespace kmem {

struct ExtractOptions {
  std::string directory = "symfs";
  bool by_path = true;      // A tree for --symfs and gdb's sysroot.
  bool by_build_id = true;  // A directory for --buildid-dir and gdb's debug-file-directory.
};

// Writes the capture's binaries below the directory, and lists what it wrote.
Report MakeExtractReport(Replay& replay, const ExtractOptions& options);

}  // namespace kmem
