#pragma once

#include "kmem/analysis/query/report.h"
#include "kmem/reader/capture.h"

namespace kmem {

// Reads and checks every member, and names each that is bad.
Report MakeVerifyReport(Capture& capture);

}  // namespace kmem
