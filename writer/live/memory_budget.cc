#include "kmem/writer/live/memory_budget.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "kmem/format/text.h"
#include "kmem/writer/live/kernel/free_memory.h"

namespace kmem {
namespace {

constexpr uint64_t kRecorderOwnBytes = 24 << 20;  // Its peak: see docs/performance.md.
constexpr uint64_t kLargestPerfBuffer = 1 << 30;
// About a tenth of a second of a CPU that does nothing but allocate.
constexpr uint64_t kAmpleBuffer = 8 << 20;

uint64_t HostPageBytes() { return static_cast<uint64_t>(sysconf(_SC_PAGESIZE)); }
uint64_t HostRamBytes() { return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * HostPageBytes(); }

uint32_t RoundPerfBuffer(uint64_t bytes) {
  return static_cast<uint32_t>(
      std::bit_ceil(std::clamp(bytes, HostPageBytes(), kLargestPerfBuffer)));
}

// What the kernel takes in all, if each CPU's events are to have `bytes`.
using BufferCost = uint64_t (*)(const RecordingPlan& plan, uint64_t bytes);

uint64_t PerfBufferCost(const RecordingPlan& plan, uint64_t bytes) {
  const uint64_t rounded = RoundPerfBuffer(bytes);
  const uint64_t records = PerfRecordBufferBytes(rounded);
  return plan.cpus.size() * (plan.few_events ? records : rounded) +
         plan.online_cpus.size() * records;
}

// The rings, and the programs with their tables.
uint64_t BpfOwnCost(const RecordingPlan& plan, uint64_t bytes) {
  return (2 << 20) + plan.online_cpus.size() * (512 << 10) +
         plan.cpus.size() * uint64_t{RoundPerfBuffer(bytes)};
}

uint64_t BpfBufferCost(const RecordingPlan& plan, uint64_t bytes) {
  return BpfOwnCost(plan, bytes) + PerfBufferCost(plan, bytes);
}

// Each page has a header and a descriptor. CPUs that are not recorded get a buffer all the same.
uint64_t TraceBufferCost(const RecordingPlan& plan, uint64_t bytes) {
  bytes = std::min(bytes, uint64_t{1} << 48);  // Far beyond any RAM, and short of an overflow.
  return plan.trace_file_bytes + plan.online_cpus.size() * (bytes + bytes / 32);
}

// A power of two. There is always one, since a recording needs some buffer.
uint64_t LargestThatFits(const RecordingPlan& plan, BufferCost cost, uint64_t spare_bytes) {
  uint64_t bytes = kLargestPerfBuffer;
  while (bytes > kSmallestDefaultBuffer && cost(plan, bytes) > spare_bytes) bytes /= 2;
  return bytes;
}

// With a margin, so that the size still fits when the user has typed it.
uint64_t SizeToSuggest(const RecordingPlan& plan, BufferCost cost, const MemoryBudget& budget) {
  return LargestThatFits(plan, cost, budget.spare_bytes() / 16 * 15);
}

uint64_t FitBuffer(const RecordingPlan& plan, BufferCost cost, const MemoryBudget& budget,
                   uint64_t default_bytes) {
  const uint64_t spare = budget.spare_bytes();
  if (!plan.buffer_bytes) return std::min(default_bytes, LargestThatFits(plan, cost, spare));
  const uint64_t asked = *plan.buffer_bytes;
  if (asked <= kSmallestDefaultBuffer || cost(plan, asked) <= spare) return asked;
  const uint64_t fits = SizeToSuggest(plan, cost, budget);
  throw BufferRefusal(fmt::format(
      "-m {}: the buffers of all CPUs would take {}, but of the {} available this machine can "
      "spare {}; -m {} fits",
      FormatSize(asked), FormatSize(cost(plan, asked)),
      FormatSize(budget.available_bytes.value_or(0)), FormatSize(spare),
      fits >= (1 << 20) ? fmt::format("{}M", fits >> 20) : fmt::format("{}K", fits >> 10)));
}

uint64_t DefaultPerfBuffer(const RecordingPlan& plan) {
  const uint64_t share = HostRamBytes() / 32 / plan.cpus.size();
  // Some events are all kept, so a sample does not shrink it in proportion.
  const uint64_t ample =
      kAmpleBuffer >> (plan.sampling ? std::min(plan.sampling->bits / 2U, 2U) : 0);
  return std::bit_floor(std::clamp(share, kSmallestDefaultBuffer, ample));
}

}  // namespace

MemoryBudget MemoryBudget::Read(const std::string& root) {
  return {AvailableKernelMemory(root), AvailableCgroupMemory(root)};
}

// A quarter stays: the figure is an estimate, and counts the page cache that programs run from.
uint64_t MemoryBudget::spare_bytes() const {
  if (!available_bytes) return UINT64_MAX;
  return (*available_bytes - std::min(*available_bytes, kRecorderOwnBytes)) / 4 * 3;
}

std::optional<Notice> MemoryBudget::shortage(uint64_t more_bytes) const {
  const auto warn = [](const char* where, uint64_t left, uint64_t needed, const char* remedy) {
    return Notice{"low_memory",
                  fmt::format("{} has only {} left and the recorder may need {}, so it is the "
                              "first that the OOM killer will end; {}",
                              where, FormatSize(left), FormatSize(needed), remedy)};
  };
  const uint64_t needed = kRecorderOwnBytes + more_bytes;
  if (available_bytes && *available_bytes < needed) {
    return warn("the machine", *available_bytes, needed, "free some memory");
  }
  if (cgroup_bytes && *cgroup_bytes < needed) {
    return warn("the recorder's memory cgroup", *cgroup_bytes, needed, "raise that cgroup's limit");
  }
  return std::nullopt;
}

uint32_t PerfBufferBytes(const RecordingPlan& plan, const MemoryBudget& budget) {
  return RoundPerfBuffer(FitBuffer(plan, PerfBufferCost, budget, DefaultPerfBuffer(plan)));
}

uint32_t BpfBufferBytes(const RecordingPlan& plan, const MemoryBudget& budget) {
  const uint32_t bytes =
      RoundPerfBuffer(FitBuffer(plan, BpfBufferCost, budget, DefaultPerfBuffer(plan)));
  if (budget.cgroup_bytes.value_or(UINT64_MAX) < kRecorderOwnBytes + BpfOwnCost(plan, bytes)) {
    throw Error(fmt::format(
        "BPF: its {} would be charged to the recorder's memory cgroup, which has {} left; choose "
        "less with -m, or use --backend perf",
        FormatSize(BpfOwnCost(plan, bytes)), FormatSize(*budget.cgroup_bytes)));
  }
  return bytes;
}

uint64_t TraceBufferBytes(const RecordingPlan& plan, const MemoryBudget& budget) {
  // Being killed would not give the files back, so this is not worth a try.
  if (budget.available_bytes.value_or(UINT64_MAX) < plan.trace_file_bytes + kRecorderOwnBytes / 2) {
    throw Error(fmt::format(
        "tracefs needs {} for its files besides the recorder's own memory, and only {} is "
        "available; free some memory, or use --backend perf",
        FormatSize(plan.trace_file_bytes), FormatSize(*budget.available_bytes)));
  }
  const uint64_t share = HostRamBytes() / 16 / plan.cpus.size();
  return FitBuffer(plan, TraceBufferCost, budget,
                   std::clamp(share, 2 * kSmallestDefaultBuffer, kAmpleBuffer));
}

uint32_t PerfRecordBufferBytes(uint64_t event_bytes) {
  return RoundPerfBuffer(std::clamp<uint64_t>(event_bytes / 8, 64 << 10, 1 << 20));
}

uint64_t LargestBufferBytes(const RecordingPlan& plan, const MemoryBudget& budget) {
  return std::min(SizeToSuggest(plan, PerfBufferCost, budget),
                  SizeToSuggest(plan, TraceBufferCost, budget));
}

}  // namespace kmem
