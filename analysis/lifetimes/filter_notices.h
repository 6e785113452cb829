#pragma once

#include <vector>

#include "kmem/analysis/lifetimes/catalog.h"
#include "kmem/analysis/lifetimes/filter.h"
#include "kmem/format/error.h"

namespace kmem {

// A notice for each option of `filter` that asks what the capture does not know of everything that
// the replay met. What is unknown matches nothing, so the figures may be too low.
std::vector<Notice> UnsureFilterNotices(const Filter& filter, const Catalog& catalog);

}  // namespace kmem
