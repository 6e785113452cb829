#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kmem/format/error.h"
#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/kernel/tracefs.h"

namespace kmem {

// One set of per-CPU ring buffers, and what the kernel has been told to write there.
struct TraceBuffer {
  Tracefs files;
  std::unique_ptr<TraceInstance> instance;  // Null for the top level, which is not ours.
  std::vector<std::string> events;          // Those to record: "kmem:kmalloc".
  std::vector<std::string> task_events;     // Those that are there only to follow tasks.
  std::vector<uint32_t> cpus;
  uint64_t bytes_per_cpu = 0;
  bool limited_to_scope = false;
};

struct TraceBuffers {
  std::vector<TraceBuffer> buffers;
  std::string clock;  // As tracefs names it: "mono", "local".
  std::vector<Notice> notices;
};

// Private instances for `plan`, ready but with tracing_on at 0.
//
// Events with stacks get an instance of their own, since options/stacktrace holds for a whole
// instance. A trigger on each event would need only one, but on 32-bit ARM it drops the innermost
// frames, before Linux 4.17 it writes to the top-level buffer, and it outlives a killed recorder.
TraceBuffers MakePrivateBuffers(const Tracefs& tracefs, const RecordingPlan& plan);

// The top-level buffer as it is, with whatever events are enabled there.
TraceBuffers AdoptBootBuffer(const Tracefs& tracefs, const RecordingPlan& plan);

}  // namespace kmem
