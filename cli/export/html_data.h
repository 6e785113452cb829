#pragma once

#include <string>
#include <vector>

#include "kmem/analysis/views/dashboard.h"
#include "kmem/cli/export/html_paths.h"

namespace kmem {

struct HtmlOptions {
  DashboardOptions views;
  FrameDetail detail = FrameDetail::kFunction;
  OwnerRule owner_rule = OwnerRule();
  std::optional<uint64_t> limit;
  // As words of a command line, for the page to name.
  std::vector<std::string> filters;
  std::vector<std::string> choices;  // The other options that change its figures.
  LocalPaths paths;
};

// Replays the capture for what the scripts of cli/export/page/ draw. Its size has a bound whatever
// the capture holds. It is private to the page: programs should read the views' own JSON.
Value HtmlData(Replay& replay, HtmlOptions options);

}  // namespace kmem
