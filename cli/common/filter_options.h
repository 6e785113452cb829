#pragma once

#include "kmem/analysis/query/dimension.h"
#include "kmem/cli/common/options.h"

namespace kmem {

// --time, --pid, --comm, --cpu, --callsite, --module, --cache, --order, --migratetype and --gfp.
// "/a/b", however it was typed. Throws UsageError.
std::string ParseCgroupPath(std::string_view text);

void DeclareFilterOptions(Options& options, Filter& filter);
// That of one dimension alone.
void DeclareFilterOption(Options& options, const Dimension& dimension, Filter& filter);

}  // namespace kmem
