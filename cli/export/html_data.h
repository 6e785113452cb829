#pragma once

#include "kmem/analysis/views/dashboard.h"

namespace kmem {

// What the scripts of cli/export/page/ draw. Its size has a bound whatever the capture holds. It is
// private to the page: programs should read the views' own JSON.
Value HtmlData(const Dashboard& dashboard, const FrameTable& frames, Replay& replay);

}  // namespace kmem
