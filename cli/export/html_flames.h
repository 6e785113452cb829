#pragma once

#include <vector>

#include "kmem/analysis/views/dashboard.h"

namespace kmem {

// What page/flame_tree.js lays out.
Value HtmlFlames(const std::vector<FlameGraph>& flames, const FrameTable& frames,
                 const Catalog& catalog);

}  // namespace kmem
