#pragma once

#include <functional>
#include <memory>

#include "kmem/writer/decode/c_expression.h"
#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/kernel/tracefs.h"

namespace kmem {

using BackendMaker = std::function<std::unique_ptr<Backend>(const RecordingPlan&)>;

// Those of `events`, with the running kernel's names for flags.
std::vector<Schema> ProbeSchemas(const Tracefs& tracefs, const std::vector<ProbeEvent>& events,
                                 SchemaId first_id, uint32_t word_bytes, const EnumLookup& enums);

// A backend that knows only tracepoints, made to follow the plan's probes too. It gets kprobe
// events as further tracepoints, and what they fetch leaves as probe events.
std::unique_ptr<Backend> AddKprobes(const Tracefs& tracefs, RecordingPlan plan,
                                    const EnumLookup& enums, const BackendMaker& make);

}  // namespace kmem
