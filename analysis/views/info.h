#pragma once

#include "kmem/analysis/query/report.h"
#include "kmem/reader/capture.h"

namespace kmem {

// What the capture says of itself. It decodes events only where Capture::Totals must.
Report MakeInfoReport(Capture& capture);

}  // namespace kmem
