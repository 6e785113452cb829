#pragma once

#include "kmem/cli/common/options.h"
#include "kmem/reader/analysis/filter.h"

namespace kmem {

// --time, --pid, --comm, --cpu, --callsite, --module, --cache, --order, --migratetype and --gfp.
void DeclareFilterOptions(Options& options, Filter& filter);

}  // namespace kmem
