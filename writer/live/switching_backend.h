#pragma once

#include <memory>

#include "kmem/writer/decode/c_expression.h"
#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/kernel/tracefs.h"

namespace kmem {

// Records with `perf` until another tracer's BPF program mutes one of its events, and from then on
// with tracefs, which no such program affects. If tracefs cannot be had it stays with `perf`.
std::unique_ptr<Backend> MakeSwitchingBackend(std::unique_ptr<Backend> perf, const Tracefs& tracefs,
                                              const RecordingPlan& plan, EnumLookup enums);

}  // namespace kmem
