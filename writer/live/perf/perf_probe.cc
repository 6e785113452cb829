#include "kmem/writer/live/perf/perf_probe.h"

#include <sys/mman.h>
#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "kmem/format/bytes.h"
#include "kmem/format/text.h"
#include "kmem/io/clock.h"
#include "kmem/writer/live/perf/perf_event.h"

namespace kmem {
namespace {

PerfRing OpenProbeRing(perf_event_attr attr, std::string_view name) {
  constexpr uint32_t kRingBytes = 64 << 10;
  attr.disabled = 0;
  UniqueFd event = TryOpenPerfEvent(attr, kPerfThisThread, kPerfAnyCpu);
  if (!event) throw PerfOpenError(name, errno);
  const auto page_bytes = static_cast<uint32_t>(sysconf(_SC_PAGESIZE));
  std::optional<PerfRing> ring = PerfRing::Map(std::move(event), std::max(kRingBytes, page_bytes));
  if (!ring) throw SystemError("mapping a perf buffer", errno, "raise `ulimit -l`");
  return std::move(*ring);
}

constexpr std::string_view kTrialEvent = "kmem:mm_page_alloc";

perf_event_attr TrialEventAttr(const Tracefs& tracefs) {
  const auto id = ParseDecimal(Trim(tracefs.Read(EventPath(kTrialEvent, "id"))));
  return MakePerfAttr(PERF_TYPE_TRACEPOINT, id.value_or(0), false);
}

void ProvokePageAllocations() {
  constexpr size_t kPages = 16;
  const auto page_bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  void* memory = mmap(nullptr, kPages * page_bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw SystemError("mmap", errno);
  for (size_t i = 0; i < kPages; ++i) static_cast<volatile char*>(memory)[i * page_bytes] = 1;
  munmap(memory, kPages * page_bytes);
}

}  // namespace

PerfClock ProbePerfClock() {
  PerfClock clock;
  clock.monotonic =
      static_cast<bool>(TryOpenPerfEvent(MakeDummyPerfAttr(true), kPerfThisThread, kPerfAnyCpu));
  perf_event_attr attr = MakeDummyPerfAttr(clock.monotonic);
  attr.comm = 1;
  PerfRing ring = OpenProbeRing(attr, "task records");

  // Taking our own name again makes the kernel write a record with its time.
  std::array<char, 17> name{};
  prctl(PR_GET_NAME, name.data());
  const uint64_t before_ns = ClockNs();
  prctl(PR_SET_NAME, name.data());
  const uint64_t after_ns = ClockNs();
  ring.Refresh();
  const std::string_view record = ring.Front();
  if (record.empty()) throw Error("perf events: the kernel reports nothing; use --backend tracefs");
  const uint64_t time_ns = MakePerfParser(attr).Time(record).value_or(0);
  const bool same = time_ns + kNsPerMs >= before_ns && time_ns <= after_ns + kNsPerMs;
  if (!clock.monotonic || !same) clock.offset_ns = time_ns - before_ns;
  return clock;
}

std::optional<bool> PerfKernelStacksWork(const Tracefs& tracefs) {
  // The allocator, its wrapper, the fault handler and the exception entry, at the very least.
  constexpr size_t kUsefulFrames = 4;
  perf_event_attr attr = TrialEventAttr(tracefs);
  attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
  attr.exclude_callchain_user = 1;
  PerfRing ring = OpenProbeRing(attr, kTrialEvent);
  ProvokePageAllocations();

  const PerfRecordParser parser = MakePerfParser(attr);
  size_t samples = 0;
  size_t useful = 0;
  EventParts parts;
  ring.Refresh();
  for (auto record = ring.Front(); !record.empty(); record = ring.Front()) {
    PerfSample sample;
    if (PerfRecordHeader::At(record.data(), kHostByteOrder).type == PERF_RECORD_SAMPLE &&
        parser.ParseSample(record, sample)) {
      parser.FillContext(sample, parts);
      ++samples;
      if (parts.kernel_stack.size() >= kUsefulFrames) ++useful;
    }
    ring.Pop(record.size());
  }
  if (samples == 0 && CountBpfPrograms(ring.fd()).value_or(0) != 0) return std::nullopt;
  return 2 * useful > samples;
}

bool PerfTellsOfBpf(const Tracefs& tracefs) {
  return CountBpfPrograms(OpenProbeRing(TrialEventAttr(tracefs), kTrialEvent).fd()).has_value();
}

}  // namespace kmem
