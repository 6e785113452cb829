#pragma once

#include "kmem/writer/live/scan/kernel_memory.h"
#include "kmem/writer/live/scan/scan_layouts.h"

namespace kmem {

// Without CONFIG_KALLSYMS_ALL a kernel lists only its functions. This finds the variables that a
// scan needs by their contents, starting from the list of vmalloc's areas that VMCOREINFO gives
// before Linux 6.9. What it cannot confirm stays unknown, and the scan then refuses to start.
void LearnUnlistedVariables(KernelMemory& memory, const ScanLayouts& layouts);

}  // namespace kmem
