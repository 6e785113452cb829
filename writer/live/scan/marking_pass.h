#pragma once

#include <functional>

#include "kmem/writer/live/scan/area_reader.h"
#include "kmem/writer/live/scan/memory_walk.h"
#include "kmem/writer/live/scan/referrer_table.h"
#include "kmem/writer/live/scan/scan_objects.h"

namespace kmem {

struct MarkingInputs {
  const KernelMemory& memory;
  MemoryWalk& walk;
  const AreaReader& areas;
  ScanObjects& objects;
  ReferrerTable& referrers;
  // Hears of the share that is done, and returns false to stop.
  std::function<bool(double)> goes_on;
};

// One pass over the kernel's memory. Objects that are unreferenced so far become freed, referenced
// or unknown where it finds a reason, and all else that the kernel uses may point to them. The last
// pass also heeds pfns and physical addresses. False if it was stopped.
bool RunMarkingPass(const MarkingInputs& inputs, bool first, bool last);

}  // namespace kmem
