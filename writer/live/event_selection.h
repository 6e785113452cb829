#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/kernel/tracefs.h"
#include "kmem/writer/live/recorder.h"

namespace kmem {

// The tracepoints of this kernel that `options` ask for, each once, with their filters and stacks.
// Throws UsageError for a malformed name or a filter that fits none, and Error for what is missing.
std::vector<PlannedEvent> SelectEvents(const Tracefs& tracefs, const RecordOptions& options);

// The calls without a tracepoint that concern the chosen allocators, even if probes are off.
std::vector<PlannedProbe> SelectProbes(const RecordOptions& options);

// The fields that a kernel filter tests, in order.
std::vector<std::string> FilterFields(std::string_view filter);

}  // namespace kmem
