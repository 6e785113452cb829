#pragma once

#include <string>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/report.h"

namespace kmem {

struct AnnotateOptions {
  // As reports or the linker spell it. It also stands for overloads and for the compiler's clones.
  std::string symbol;
};

// Throws Error if no such function is known, or none of its code can be had.
Report MakeAnnotateReport(Replay& replay, const AnnotateOptions& options);

}  // namespace kmem
