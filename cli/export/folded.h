#pragma once

#include "kmem/analysis/views/allocation_profile.h"
#include "kmem/cli/render/output.h"

namespace kmem {

// The input of flamegraph.pl and speedscope: "outermost;...;innermost WEIGHT", in sorted lines.
void WriteFolded(const AllocationProfile& profile, GraphWeight weight, const FrameTable& frames,
                 Output& output);

}  // namespace kmem
