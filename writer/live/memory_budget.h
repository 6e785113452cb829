#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kmem/format/error.h"
#include "kmem/writer/live/backend.h"

// What a recording may take of the target's memory. The kernel grants its buffers to root even if
// it has to kill another process for them.
namespace kmem {

// -m asks for more than the target can spare. Trying another backend would not be what was meant.
class BufferRefusal : public Error {
 public:
  using Error::Error;
};

struct MemoryBudget {
  // `root` is where /proc and /sys are found.
  static MemoryBudget Read(const std::string& root = "");

  // For the kernel's buffers on all CPUs together.
  uint64_t spare_bytes() const;
  // A warning if the recorder itself may not fit, if it needs `more_bytes` than usual.
  std::optional<Notice> shortage(uint64_t more_bytes = 0) const;

  std::optional<uint64_t> available_bytes;
  std::optional<uint64_t> cgroup_bytes;  // The kernel's buffers are charged to no cgroup.
};

inline constexpr uint64_t kSmallestDefaultBuffer = 128 << 10;

// Each gives the bytes for one CPU's events: what the plan asks for, or else a default that fits.
// They throw BufferRefusal, which names a size that fits, and the second Error if none would.
uint32_t PerfBufferBytes(const RecordingPlan& plan, const MemoryBudget& budget);
uint64_t TraceBufferBytes(const RecordingPlan& plan, const MemoryBudget& budget);
// `plan` is what is left to perf events. This also throws Error if the rings would not fit in the
// recorder's cgroup, to which they, unlike the others' buffers, are charged.
uint32_t BpfBufferBytes(const RecordingPlan& plan, const MemoryBudget& budget);

// The buffer for task records that goes with a perf buffer for events.
uint32_t PerfRecordBufferBytes(uint64_t event_bytes);

// The largest -m that both backends would take now.
uint64_t LargestBufferBytes(const RecordingPlan& plan, const MemoryBudget& budget);

}  // namespace kmem
