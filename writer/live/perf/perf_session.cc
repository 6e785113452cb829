#include "kmem/writer/live/perf/perf_session.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "kmem/format/text.h"
#include "kmem/writer/decode/ring_page.h"
#include "kmem/writer/live/cgroup_events.h"
#include "kmem/writer/live/kernel/proc_scan.h"
#include "kmem/writer/live/memory_budget.h"

namespace kmem {
namespace {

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
  source.filter = event.KernelFilter();
  source.own_filter = event.filter;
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

PerfSource WatchSource(bool monotonic) {
  perf_event_attr attr = MakeDummyPerfAttr(monotonic);
  attr.disabled = 0;
  attr.bpf_event = 1;
  return MakePerfSource(PerfSource::Kind::kWatch, "the watch on CPUs and BPF", attr);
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
    : plan_(plan), monotonic_(monotonic) {
  RaiseDescriptorLimit();
  AddSources(tracefs, enums);
  MapBuffers();
  // Who may not watch a whole CPU may not record one either, but may still follow tasks.
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (!buffers_[i].holds_events && !TryOpenWatch(i)) watches_cpus_ = false;
  }
  // A few events cost the machine less than their inheritance costs each fork.
  const bool inherits = !plan.other_tasks && !(plan.few_events && watches_cpus_);
  follows_tasks_ = !plan.pids.empty() && inherits && TryOpenForThreads();
  if (!follows_tasks_) {
    std::erase_if(events_, [](const OpenPerfEvent& event) { return !event.any_task; });
  }
  OpenFor(kPerfAnyTask);
}

void PerfSession::AddSources(const Tracefs& tracefs, const EnumLookup& enums) {
  const KernelAbi abi{.word_bytes = ParseHeaderPage(tracefs.Read("events/header_page")).word_bytes};
  const auto next_id = [&] { return static_cast<SchemaId>(sources_.size()); };
  for (const PlannedEvent& event : plan_.events) {
    const std::string text = tracefs.EventFormat(event.system + ":" + event.name);
    sources_.push_back(
        TracepointSource(event, {event.system, text, next_id(), abi, enums}, monotonic_));
  }
  if (plan_.faults) sources_.push_back(FaultSource(next_id(), plan_.fault_stacks, monotonic_));
  sources_.push_back(TaskRecordSource(plan_, monotonic_));

  constexpr const char* kModuleLoad = "module:module_load";
  if (const std::optional<std::string> text = tracefs.TryRead(EventPath(kModuleLoad, "format"))) {
    sources_.push_back(TracepointSource({"module"}, {"module", *text, next_id(), abi}, monotonic_));
    sources_.back().kind = PerfSource::Kind::kModuleLoads;
  }
  for (const std::string_view event : kCgroupEvents) {
    const std::optional<std::string> text = tracefs.TryRead(EventPath(event, "format"));
    if (!text) continue;
    sources_.push_back(TracepointSource({"cgroup"}, {"cgroup", *text, next_id(), abi}, monotonic_));
    sources_.back().kind = PerfSource::Kind::kCgroupChanges;
  }
  sources_.push_back(WatchSource(monotonic_));
}

void PerfSession::MapBuffers() {
  event_bytes_ = PerfBufferBytes(plan_, MemoryBudget::Read());
  while (!TryMapBuffers()) {
    const int error_number = errno;
    buffers_.clear();
    if (plan_.buffer_bytes || event_bytes_ <= kSmallestDefaultBuffer) {
      throw SystemError(fmt::format("a buffer of {} for each CPU", FormatSize(event_bytes_)),
                        error_number, "choose less with -m, or raise `ulimit -l`");
    }
    event_bytes_ /= 2;
  }
}

// Tasks fork, and binaries must be held, on every CPU.
bool PerfSession::TryMapBuffers() {
  return std::all_of(plan_.online_cpus.begin(), plan_.online_cpus.end(),
                     [&](uint32_t cpu) { return TryMapBuffer(cpu, false, event_bytes_); }) &&
         std::all_of(plan_.cpus.begin(), plan_.cpus.end(),
                     [&](uint32_t cpu) { return TryMapBuffer(cpu, true, event_bytes_); });
}

bool PerfSession::TryMapBuffer(uint32_t cpu, bool holds_events, uint32_t event_bytes) {
  if (holds_events && plan_.few_events) event_bytes = PerfRecordBufferBytes(event_bytes);
  // An owner of our own outlives every recorded thread, so its descriptor never hangs up. It
  // outlives the CPU's going offline too.
  perf_event_attr attr = MakeDummyPerfAttr(monotonic_);
  attr.watermark = 1;
  // Waking early finds the records still in the cache, and leaves most of the room for delays.
  attr.wakeup_watermark = holds_events ? std::min<uint32_t>(event_bytes / 4, 512 << 10) : 1;
  UniqueFd owner = TryOpenPerfEvent(attr, kPerfThisThread, static_cast<int>(cpu));
  if (!owner) throw PerfOpenError(fmt::format("CPU {}", cpu), errno);
  std::optional<PerfRing> ring = PerfRing::Map(
      std::move(owner), holds_events ? event_bytes : PerfRecordBufferBytes(event_bytes));
  if (ring) buffers_.push_back({std::move(*ring), cpu, holds_events});
  return ring.has_value();
}

// A CPU that comes late was not budgeted for, and gets what can be spared by then.
bool PerfSession::TryMapMissingBuffers(uint32_t cpu) {
  for (const bool holds_events : {false, true}) {
    const auto serves = [&](const PerfBuffer& buffer) {
      return buffer.cpu == cpu && buffer.holds_events == holds_events;
    };
    if (holds_events && !plan_.Records(cpu)) continue;
    if (std::any_of(buffers_.begin(), buffers_.end(), serves)) continue;
    const uint64_t fits =
        LargestBufferBytes({.online_cpus = {cpu}, .cpus = {cpu}}, MemoryBudget::Read());
    const auto bytes = static_cast<uint32_t>(std::min<uint64_t>(event_bytes_, fits));
    if (!TryMapBuffer(cpu, holds_events, bytes)) return false;
  }
  return true;
}

// Events that only these threads and their children carry cost the rest of the machine nothing.
bool PerfSession::TryOpenForThreads() {
  constexpr size_t kMostThreads = 32;
  const std::vector<int32_t> threads = ThreadsOfPlan(plan_);
  if (threads.empty() || threads.size() > kMostThreads) return false;
  // A thread born meanwhile has inherited some of the events, and nobody can tell which.
  return std::all_of(threads.begin(), threads.end(), [&](int32_t tid) { return OpenFor(tid); }) &&
         ThreadsOfPlan(plan_) == threads;
}

// Strangers load modules and move our tasks too. Besides, each tracepoint that a child inherits
// makes its fork search the kernel's list of all events.
bool PerfSession::BelongsToTasks(const PerfSource& source) const {
  return !watches_cpus_ || (source.kind != PerfSource::Kind::kModuleLoads &&
                            source.kind != PerfSource::Kind::kCgroupChanges);
}

// For any task it opens what the tasks do not carry. False if the thread is gone.
bool PerfSession::OpenFor(int32_t tid, std::optional<uint32_t> only_cpu) {
  for (const PerfSource& source : sources_) {
    if (source.kind == PerfSource::Kind::kWatch) continue;
    perf_event_attr attr = source.attr;
    attr.inherit = tid != kPerfAnyTask;
    attr.enable_on_exec = tid != kPerfAnyTask && plan_.from_exec;
    for (size_t i = 0; i < buffers_.size(); ++i) {
      const uint32_t cpu = buffers_[i].cpu;
      if (buffers_[i].holds_events != source.gives_events() || cpu != only_cpu.value_or(cpu)) {
        continue;
      }
      if (attr.inherit ? !BelongsToTasks(source) : BelongsToTasks(source) && FollowsTasksOn(cpu)) {
        continue;
      }
      UniqueFd event = TryOpenPerfEvent(attr, tid, static_cast<int>(cpu));
      if (!event && errno == ESRCH) return false;
      if (!event) throw PerfOpenError(source.name, errno);
      Attach(std::move(event), source, i, tid == kPerfAnyTask);
    }
  }
  return true;
}

// It is opened before the CPU's other events, so that they cannot die without it.
bool PerfSession::TryOpenWatch(size_t buffer) {
  const auto cpu = static_cast<int>(buffers_[buffer].cpu);
  perf_event_attr attr = sources_.back().attr;
  UniqueFd event = TryOpenPerfEvent(attr, kPerfAnyTask, cpu);
  if (!event && errno == EINVAL) {
    attr.bpf_event = 0;  // From Linux 5.1.
    event = TryOpenPerfEvent(attr, kPerfAnyTask, cpu);
  }
  if (!event) return false;
  Attach(std::move(event), sources_.back(), buffer, true);
  return true;
}

void PerfSession::Attach(UniqueFd event, const PerfSource& source, size_t buffer, bool any_task) {
  if (!source.filter.empty() &&
      ioctl(event.get(), PERF_EVENT_IOC_SET_FILTER, source.filter.c_str()) != 0) {
    if (source.own_filter.empty()) throw SampleRefusal(source.name);
    throw UsageError(
        fmt::format("--filter '{}': the kernel refuses it for {}; write tests such as "
                    "'bytes_req > 64 && node == -1'",
                    source.own_filter, source.name));
  }
  if (ioctl(event.get(), PERF_EVENT_IOC_SET_OUTPUT, buffers_[buffer].ring.fd()) != 0) {
    throw PerfOpenError(source.name, errno);
  }
  const uint64_t id = ReadPerfCounter(event.get()).id;
  events_.push_back({std::move(event), id, &source, buffer, any_task});
}

// The frees follow the allocations in a plan. Starting from the back and stopping from the front
// means that no recorded allocation misses its free for want of a few microseconds.
void PerfSession::Enable(bool events, size_t first) const {
  for (size_t i = events_.size(); i-- > first;) {
    const OpenPerfEvent* event = &events_[i];
    const bool enabled_by_exec = !event->any_task && plan_.from_exec;
    // Enabling a dead watch would make it look alive.
    if (enabled_by_exec || event->source->kind == PerfSource::Kind::kWatch) continue;
    if (event->source->gives_events() != events) continue;
    if (ioctl(event->fd.get(), PERF_EVENT_IOC_ENABLE, 0) != 0) {
      throw PerfOpenError(event->source->name, errno);
    }
  }
}

void PerfSession::EnableRecords() {
  if (!std::exchange(records_enabled_, true)) Enable(false, 0);
}

void PerfSession::EnableEvents() {
  if (!std::exchange(events_enabled_, true)) Enable(true, 0);
}

void PerfSession::DisableAll() const {
  for (const OpenPerfEvent& event : events_) ioctl(event.fd.get(), PERF_EVENT_IOC_DISABLE, 0);
}

std::vector<std::string> PerfSession::MutedEvents() const {
  std::vector<std::string> muted;
  for (const PerfSource& source : sources_) {
    if (source.kind != PerfSource::Kind::kTracepoint) continue;
    const auto event = std::find_if(events_.begin(), events_.end(), [&](const OpenPerfEvent& one) {
      return one.source == &source;
    });
    if (event != events_.end() && CountBpfPrograms(event->fd.get()).value_or(0) != 0) {
      muted.push_back(source.name);
    }
  }
  return muted;
}

bool PerfSession::HasBuffers(uint32_t cpu) const {
  return std::any_of(buffers_.begin(), buffers_.end(),
                     [&](const PerfBuffer& buffer) { return buffer.cpu == cpu; });
}

bool PerfSession::FollowsTasksOn(uint32_t cpu) const {
  return follows_tasks_ &&
         std::binary_search(plan_.online_cpus.begin(), plan_.online_cpus.end(), cpu);
}

// A dead event's time stands still. So does a live one's between two ticks, on a board whose
// scheduler has no better clock than those.
std::vector<uint32_t> PerfSession::DeadCpus(const std::set<uint32_t>& cpus, bool hurry) const {
  const int patience_ms = hurry ? 0 : 25;
  std::vector<std::pair<const OpenPerfEvent*, uint64_t>> still;
  for (const OpenPerfEvent& event : events_) {
    if (event.source == &sources_.back() && cpus.contains(buffers_[event.buffer].cpu)) {
      still.emplace_back(&event, ReadPerfCounter(event.fd.get()).enabled_ns);
    }
  }
  for (int waited = 0; waited <= patience_ms && !still.empty(); ++waited) {
    if (waited != 0) usleep(1000);
    std::erase_if(still, [](const auto& watch) {
      return ReadPerfCounter(watch.first->fd.get()).enabled_ns != watch.second;
    });
  }
  std::vector<uint32_t> dead;
  dead.reserve(still.size());
  for (const auto& watch : still) dead.push_back(buffers_[watch.first->buffer].cpu);
  return dead;
}

bool PerfSession::Reopen(uint32_t cpu) {
  const size_t first = events_.size();
  try {
    if (!TryMapMissingBuffers(cpu)) return false;
    // The first of a CPU's buffers is the one for records.
    const auto records = std::find_if(buffers_.begin(), buffers_.end(),
                                      [&](const PerfBuffer& buffer) { return buffer.cpu == cpu; });
    if (!TryOpenWatch(static_cast<size_t>(records - buffers_.begin()))) return false;
    // Children that run already cannot inherit events, so a new CPU gives every task's.
    OpenFor(kPerfAnyTask, cpu);
    if (records_enabled_) Enable(false, first);
    if (events_enabled_) Enable(true, first);
  } catch (const Error&) {
    events_.resize(first);
    return false;
  }
  // Only now, since closing a tracepoint's last event turns it off, which takes long.
  for (size_t i = 0; i < first; ++i) {
    OpenPerfEvent& event = events_[i];
    PerfBuffer& buffer = buffers_[event.buffer];
    if (!event.any_task || buffer.cpu != cpu) continue;
    buffer.closed_hits += ReadPerfCounter(event.fd.get()).hits;
    event.fd = UniqueFd();
  }
  std::erase_if(events_, [](const OpenPerfEvent& event) { return !event.fd; });
  return true;
}

}  // namespace kmem
