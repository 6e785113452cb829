#pragma once

#include <vector>

#include "kmem/analysis/lifetimes/cache_names.h"
#include "kmem/reader/capture.h"

namespace kmem {

// From slabinfo and the slab aliases at the recording's ends. Empty if it has neither.
std::vector<KnownCache> ReadKnownCaches(Capture& capture);

}  // namespace kmem
