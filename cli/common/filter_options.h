#pragma once

#include "kmem/analysis/lifetimes/filter.h"
#include "kmem/cli/common/options.h"

namespace kmem {

// --time, --pid, --comm, --cpu, --callsite, --module, --cache, --order, --migratetype and --gfp.
void DeclareFilterOptions(Options& options, Filter& filter);

}  // namespace kmem
