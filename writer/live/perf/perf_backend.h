#pragma once

#include <memory>

#include "kmem/writer/decode/c_expression.h"
#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/kernel/tracefs.h"

namespace kmem {

// Takes events through perf_event_open(2); tracefs only tells their formats. `enums` resolves
// names in flag tables, and is used only during this call. Throws Error, with the remedy, and
// UsageError for a filter that the kernel refuses.
std::unique_ptr<Backend> MakePerfBackend(const Tracefs& tracefs, const RecordingPlan& plan,
                                         const EnumLookup& enums = {});

}  // namespace kmem
