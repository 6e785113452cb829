#pragma once

#include <string_view>

#include "kmem/analysis/lifetimes/filter.h"

namespace kmem {

// Whether the origin has a flag, which is in upper case and may be a glob pattern. A name such as
// GFP_NOWAIT is had where the kernel prints it, and not wherever its bits are set. A single __GFP_
// bit is also had inside such a name, whether the capture holds the bits or only their text.
Match HasGfpFlag(const OriginFacts& facts, std::string_view flag);

}  // namespace kmem
