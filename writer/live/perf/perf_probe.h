#pragma once

#include <cstdint>
#include <optional>

#include "kmem/writer/live/kernel/tracefs.h"

// Short experiments on this thread that show what the kernel's perf events are good for. All
// throw Error, with the remedy, if perf events cannot be had.
namespace kmem {

struct PerfClock {
  bool monotonic = false;  // The kernel offers CLOCK_MONOTONIC, as it has since Linux 4.1.
  // Add it to our CLOCK_MONOTONIC, modulo 2^64. It is 0 but for perf's own clock, or a time
  // namespace.
  uint64_t offset_ns = 0;
};
PerfClock ProbePerfClock();

// Whether the kernel callchains of allocations reach their callers. Some architectures give none,
// or stop after a frame or two. Empty if a BPF program may have hidden the trial's events.
std::optional<bool> PerfKernelStacksWork(const Tracefs& tracefs);

// Whether the kernel tells us of the BPF programs on a tracepoint.
bool PerfTellsOfBpf(const Tracefs& tracefs);

}  // namespace kmem
