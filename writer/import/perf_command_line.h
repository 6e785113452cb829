#pragma once

#include <string>
#include <vector>

#include "kmem/format/facts.h"

namespace kmem {

// Whose events `perf record` took, which a perf.data tells only by that command line. Unknown for
// the command line of any other program.
Scope ScopeOfPerfCommandLine(const std::vector<std::string>& words);

}  // namespace kmem
