#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/query/report.h"
#include "kmem/analysis/views/allocation_profile.h"

namespace kmem {

struct CallgraphOptions {
  KindSet kinds = Kind::kSlab;  // Each gets tables of its own.
  GraphWeight weight = GraphWeight::kBytes;
  FrameDetail detail = FrameDetail::kFunction;
  bool full_stacks = false;
  bool callees = true;
  bool callers = true;
  // Glob patterns. If any are given, only stacks that hold such a function are shown, and the
  // trees start there.
  std::vector<std::string> functions;
  double threshold_percent = 0;  // Smaller branches are folded.
  std::optional<uint64_t> depth;
  std::optional<uint64_t> limit;  // Of the table of functions.
};

// Self and inclusive shares by function, and the trees of callees and of callers.
Report MakeCallgraphReport(Replay& replay, const CallgraphOptions& options);

}  // namespace kmem
