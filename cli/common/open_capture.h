#pragma once

#include <string>
#include <vector>

#include "kmem/cli/common/source_options.h"
#include "kmem/reader/capture.h"

namespace kmem {

// Opens a capture, its segments, or anything that `import` takes, and applies the page layout and
// page size of `sources`. It takes nothing from the machine that it runs on.
Capture OpenCapture(const std::vector<std::string>& paths, const SourceOptions& sources);

}  // namespace kmem
