#pragma once

#include <memory>

#include "kmem/writer/decode/c_expression.h"
#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/kernel/tracefs.h"

namespace kmem {

// Reads the binary buffers of a private trace instance or, with `plan.boot`, the top-level buffer
// that `trace_event=` on the kernel command line has filled. `enums` resolves names in flag
// tables, and is used only during this call. Throws Error, with the remedy.
std::unique_ptr<Backend> MakeTracefsBackend(const Tracefs& tracefs, const RecordingPlan& plan,
                                            const EnumLookup& enums = {});

}  // namespace kmem
