#include "kmem/writer/live/perf/perf_session.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <bit>
#include <cerrno>

#include "kmem/format/text.h"
#include "kmem/writer/decode/ring_page.h"
#include "kmem/writer/live/kernel/proc_scan.h"

namespace kmem {
namespace {

constexpr uint64_t kLargestPerfBuffer = 1 << 30;
constexpr uint64_t kSmallestDefaultPerfBuffer = 128 << 10;

uint32_t RoundPerfBuffer(uint64_t bytes) {
  const auto page_bytes = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  return static_cast<uint32_t>(std::bit_ceil(std::clamp(bytes, page_bytes, kLargestPerfBuffer)));
}

// About a tenth of a second of a CPU that does nothing but allocate, if a 32nd of the RAM allows.
uint32_t DefaultPerfBuffer(size_t cpus) {
  constexpr uint64_t kAmple = 8 << 20;
  const uint64_t memory =
      static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  return RoundPerfBuffer(
      std::bit_floor(std::clamp<uint64_t>(memory / 32 / cpus, kSmallestDefaultPerfBuffer, kAmple)));
}

// There is a descriptor for each event on each CPU, which soon passes the usual 1024.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

PerfSource MakePerfSource(PerfSource::Kind kind, std::string name, const perf_event_attr& attr) {
  return {kind, std::move(name), attr, MakePerfParser(attr)};
}

PerfSource TracepointSource(const PlannedEvent& event, TracepointFormat format, bool monotonic) {
  perf_event_attr attr = MakePerfAttr(PERF_TYPE_TRACEPOINT, format.type_id(), monotonic);
  attr.sample_type |= PERF_SAMPLE_RAW;
  if (event.stack) attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
  // Some tracepoints (sched_stat_runtime) count many at a hit, and without this the kernel writes
  // a sample for each.
  if (event.system != "kmem") attr.sample_type |= PERF_SAMPLE_PERIOD;
  PerfSource source = MakePerfSource(PerfSource::Kind::kTracepoint, format.schema().name, attr);
  source.filter = event.filter;
  source.schema = format.schema();
  source.memo_kind.emplace(source.schema.id, format);
  source.format = std::move(format);
  return source;
}

PerfSource FaultSource(SchemaId id, bool stacks, bool monotonic) {
  perf_event_attr attr = MakePerfAttr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS, monotonic);
  attr.sample_type |= PERF_SAMPLE_IP | PERF_SAMPLE_ADDR;
  if (stacks) attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
  PerfSource source = MakePerfSource(PerfSource::Kind::kFaults, "page-faults", attr);
  source.schema = source.parser.SampleSchema(id, source.name);
  return source;
}

PerfSource TaskRecordSource(const RecordingPlan& plan, bool monotonic) {
  perf_event_attr attr = MakeDummyPerfAttr(monotonic);
  attr.comm = 1;
  attr.comm_exec = 1;
  attr.task = 1;
  if (plan.needs_mappings()) {
    attr.mmap = 1;
    attr.mmap2 = 1;
  }
  if (plan.faults) attr.mmap_data = 1;
  return MakePerfSource(PerfSource::Kind::kTaskRecords, "task records", attr);
}

std::vector<int32_t> ThreadsOfPlan(const RecordingPlan& plan) {
  if (plan.from_exec) return plan.pids;
  std::vector<int32_t> threads;
  for (const int32_t pid : plan.pids) {
    for (const int32_t tid : ListThreads(pid)) threads.push_back(tid);
  }
  return threads;
}

}  // namespace

PerfSession::PerfSession(const Tracefs& tracefs, const RecordingPlan& plan, bool monotonic,
                         const EnumLookup& enums)
    : monotonic_(monotonic) {
  RaiseDescriptorLimit();
  AddSources(tracefs, plan, enums);
  MapBuffers(plan);
  if (plan.pids.empty() || plan.other_tasks || !TryOpenForThreads(plan)) {
    events_.clear();
    enabled_by_exec_ = false;
    OpenFor(kPerfAnyTask);
  }
}

void PerfSession::AddSources(const Tracefs& tracefs, const RecordingPlan& plan,
                             const EnumLookup& enums) {
  const KernelAbi abi{.word_bytes = ParseHeaderPage(tracefs.Read("events/header_page")).word_bytes};
  const auto next_id = [&] { return static_cast<SchemaId>(sources_.size()); };
  for (const PlannedEvent& event : plan.events) {
    const std::string text = tracefs.EventFormat(event.system + ":" + event.name);
    sources_.push_back(
        TracepointSource(event, {event.system, text, next_id(), abi, enums}, monotonic_));
  }
  if (plan.faults) sources_.push_back(FaultSource(next_id(), plan.fault_stacks, monotonic_));
  sources_.push_back(TaskRecordSource(plan, monotonic_));

  constexpr const char* kModuleLoad = "module:module_load";
  if (const std::optional<std::string> text = tracefs.TryRead(EventPath(kModuleLoad, "format"))) {
    sources_.push_back(TracepointSource({"module"}, {"module", *text, next_id(), abi}, monotonic_));
    sources_.back().kind = PerfSource::Kind::kModuleLoads;
  }
}

void PerfSession::MapBuffers(const RecordingPlan& plan) {
  uint32_t bytes =
      plan.buffer_bytes ? RoundPerfBuffer(*plan.buffer_bytes) : DefaultPerfBuffer(plan.cpus.size());
  while (!TryMapBuffers(plan, bytes)) {
    const int error_number = errno;
    buffers_.clear();
    if (plan.buffer_bytes || bytes <= kSmallestDefaultPerfBuffer) {
      throw SystemError(fmt::format("a buffer of {} for each CPU", FormatSize(bytes)), error_number,
                        "choose less with -m, or raise `ulimit -l`");
    }
    bytes /= 2;
  }
}

bool PerfSession::TryMapBuffers(const RecordingPlan& plan, uint32_t event_bytes) {
  const auto map = [&](uint32_t cpu, bool holds_events, uint32_t bytes, uint32_t wake_bytes) {
    // An owner of our own outlives every recorded thread, so its descriptor never hangs up.
    perf_event_attr attr = MakeDummyPerfAttr(monotonic_);
    attr.watermark = 1;
    attr.wakeup_watermark = wake_bytes;
    UniqueFd owner = TryOpenPerfEvent(attr, kPerfThisThread, static_cast<int>(cpu));
    if (!owner) throw PerfOpenError(fmt::format("CPU {}", cpu), errno);
    std::optional<PerfRing> ring = PerfRing::Map(std::move(owner), bytes);
    if (ring) buffers_.push_back({std::move(*ring), cpu, holds_events});
    return ring.has_value();
  };
  // Waking early finds the records still in the cache, and leaves most of the room for delays.
  const uint32_t wake_bytes = std::min<uint32_t>(event_bytes / 4, 512 << 10);
  const uint32_t record_bytes =
      RoundPerfBuffer(std::clamp<uint32_t>(event_bytes / 8, 64 << 10, 1 << 20));
  // Tasks fork, and binaries must be held, on every CPU.
  return std::all_of(plan.online_cpus.begin(), plan.online_cpus.end(),
                     [&](uint32_t cpu) { return map(cpu, false, record_bytes, 1); }) &&
         std::all_of(plan.cpus.begin(), plan.cpus.end(),
                     [&](uint32_t cpu) { return map(cpu, true, event_bytes, wake_bytes); });
}

// Events that only these threads and their children carry cost the rest of the machine nothing.
bool PerfSession::TryOpenForThreads(const RecordingPlan& plan) {
  constexpr size_t kMostThreads = 32;
  const std::vector<int32_t> threads = ThreadsOfPlan(plan);
  if (threads.empty() || threads.size() > kMostThreads) return false;
  enabled_by_exec_ = plan.from_exec;
  // A thread born meanwhile has inherited some of the events, and nobody can tell which.
  return std::all_of(threads.begin(), threads.end(), [&](int32_t tid) { return OpenFor(tid); }) &&
         ThreadsOfPlan(plan) == threads;
}

// False if the thread is gone.
bool PerfSession::OpenFor(int32_t tid) {
  for (const PerfSource& source : sources_) {
    perf_event_attr attr = source.attr;
    attr.inherit = tid != kPerfAnyTask;
    attr.enable_on_exec = enabled_by_exec_;
    for (size_t i = 0; i < buffers_.size(); ++i) {
      if (buffers_[i].holds_events != source.gives_events()) continue;
      UniqueFd event = TryOpenPerfEvent(attr, tid, static_cast<int>(buffers_[i].cpu));
      if (!event && errno == ESRCH) return false;
      if (!event) throw PerfOpenError(source.name, errno);
      Attach(std::move(event), source, i);
    }
  }
  return true;
}

void PerfSession::Attach(UniqueFd event, const PerfSource& source, size_t buffer) {
  if (!source.filter.empty() &&
      ioctl(event.get(), PERF_EVENT_IOC_SET_FILTER, source.filter.c_str()) != 0) {
    throw UsageError(
        fmt::format("--filter '{}': the kernel refuses it for {}; write tests such as "
                    "'bytes_req > 64 && node == -1'",
                    source.filter, source.name));
  }
  if (ioctl(event.get(), PERF_EVENT_IOC_SET_OUTPUT, buffers_[buffer].ring.fd()) != 0) {
    throw PerfOpenError(source.name, errno);
  }
  const uint64_t id = ReadPerfCounter(event.get()).id;
  events_.push_back({std::move(event), id, &source, buffer});
}

// The frees follow the allocations in a plan. Starting from the back and stopping from the front
// means that no recorded allocation misses its free for want of a few microseconds.
void PerfSession::Enable(bool events) const {
  if (enabled_by_exec_) return;
  for (auto event = events_.rbegin(); event != events_.rend(); ++event) {
    if (event->source->gives_events() != events) continue;
    if (ioctl(event->fd.get(), PERF_EVENT_IOC_ENABLE, 0) != 0) {
      throw PerfOpenError(event->source->name, errno);
    }
  }
}

void PerfSession::DisableAll() const {
  for (const OpenPerfEvent& event : events_) ioctl(event.fd.get(), PERF_EVENT_IOC_DISABLE, 0);
}

}  // namespace kmem
