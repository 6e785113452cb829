#pragma once

#include <vector>

#include "kmem/format/error.h"
#include "kmem/reader/analysis/catalog.h"
#include "kmem/reader/analysis/filter.h"

namespace kmem {

// A notice for each option of `filter` that asks what the capture does not know of everything that
// the replay met. What is unknown matches nothing, so the figures may be too low.
std::vector<Notice> UnsureFilterNotices(const Filter& filter, const Catalog& catalog);

}  // namespace kmem
