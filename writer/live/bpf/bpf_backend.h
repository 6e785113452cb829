#pragma once

#include <memory>

#include "kmem/format/kernel_symbols.h"
#include "kmem/format/page_layout.h"
#include "kmem/writer/decode/c_expression.h"
#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/kernel/tracefs.h"

namespace kmem {

// What the recorder has learned of the kernel before it chooses a backend.
struct KernelKnowledge {
  const KernelSymbols& symbols;
  const PageLayout* pages = nullptr;  // Null unless it covers all of the RAM.
};

// Whether the programs would take all that matters of the plan. Filters and other tracepoints are
// left to perf events, with all their drawbacks.
bool BpfTakesAllOf(const RecordingPlan& plan);

// Takes the allocators' events through BPF programs, and the task records through perf events.
// `enums` and `kernel` are used only during this call. Throws Error, with the remedy; always, in a
// build without BPF.
std::unique_ptr<Backend> MakeBpfBackend(const Tracefs& tracefs, const RecordingPlan& plan,
                                        const EnumLookup& enums, const KernelKnowledge& kernel);

}  // namespace kmem
