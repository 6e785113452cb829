#pragma once

#include <functional>
#include <memory>

#include "kmem/format/kernel_symbols.h"
#include "kmem/format/page_layout.h"
#include "kmem/writer/decode/c_expression.h"
#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/kernel/tracefs.h"

namespace kmem {

// What the programs need of what the recorder learns anyway.
struct KernelKnowledge {
  const KernelSymbols& symbols;
  const PageLayout* pages = nullptr;  // Null unless it covers all of the RAM.
};
// Learning takes memory, so it waits until a backend has found that there is enough.
using KernelLearner = std::function<KernelKnowledge()>;

// Whether a recorder that is left to itself should try it first. That takes x86-64 or arm64, and a
// plan without filters or other tracepoints, which would be left to perf with all its drawbacks.
// Whoever turns probes off gets no programs either.
bool BpfSuits(const RecordingPlan& plan);

// Takes the allocators' events through BPF programs, and the task records through perf events.
// `enums` and `learn` are used only during this call. Throws Error, with the remedy; always, in a
// build without BPF.
std::unique_ptr<Backend> MakeBpfBackend(const Tracefs& tracefs, const RecordingPlan& plan,
                                        const EnumLookup& enums, const KernelLearner& learn);

}  // namespace kmem
