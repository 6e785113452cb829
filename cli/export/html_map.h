#pragma once

#include "kmem/analysis/views/pagemap.h"

namespace kmem {

// What page/memory_map.js draws: squares of one pageblock each, or of several on a large machine.
Value HtmlMap(const PageblockMap& map, const Catalog& catalog);

}  // namespace kmem
