#include "kmem/writer/live/ftrace/tracefs_backend.h"

#include <fmt/core.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <cerrno>
#include <deque>

#include "kmem/format/bytes.h"
#include "kmem/io/clock.h"
#include "kmem/writer/decode/ftrace_decoder.h"
#include "kmem/writer/live/ftrace/trace_buffers.h"
#include "kmem/writer/live/ftrace/trace_stream.h"
#include "kmem/writer/live/ftrace/trace_tasks.h"
#include "kmem/writer/live/kernel/cpu_watch.h"

namespace kmem {
namespace {

// poll() on a ring buffer wakes for every event before Linux 6.1, at the workload's expense, so a
// timer paces the reading: quickly while the buffers fill quickly.
constexpr uint64_t kBusyTracePeriodNs = 5'000'000;
constexpr uint64_t kQuietTracePeriodNs = 25'000'000;
// A stack is written just after its event, perhaps on the next page.
constexpr uint64_t kTraceStackDelayNs = 1'000'000;

class TracefsBackend final : public Backend {
 public:
  TracefsBackend(const Tracefs& tracefs, const RecordingPlan& plan, const EnumLookup& enums)
      : plan_(plan),
        boot_(plan.boot),
        buffers_(boot_ ? AdoptBootBuffer(tracefs, plan) : MakePrivateBuffers(tracefs, plan)),
        page_format_(ParseHeaderPage(tracefs.Read("events/header_page"))),
        decoder_(page_format_, kHostByteOrder, unused_collector_,
                 [this](const Schema& schema, EventParts& parts) {
                   OnEntry(schema, parts);
                   return false;
                 }),
        tasks_(plan),
        timer_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) {
    if (!timer_) throw SystemError("timerfd_create", errno, "build with CONFIG_TIMERFD=y");
    for (const TraceBuffer& buffer : buffers_.buffers) {
      for (const std::string& event : buffer.events) AddFormat(tracefs, event, enums, true);
      for (const uint32_t cpu : buffer.cpus) OpenSource(buffer, cpu);
    }
    clock_stream_ = &sources_.front().stream;
    // One that is offline now may have run earlier in the boot.
    if (boot_) AdoptCpus(cpus_.HaveRunSinceBoot());
    for (const std::string& event : buffers_.buffers.front().task_events) {
      AddFormat(tracefs, event, enums, false);
    }
    for (const char* stack : {"ftrace:kernel_stack", "ftrace:user_stack"}) {
      // A decoder that expects stacks holds each event back for them, which costs a copy.
      if (!boot_ && !plan.has_stacks()) break;
      if (tracefs.HasEvent(stack)) decoder_.AddStackFormat(tracefs.EventFormat(stack));
    }
    // Our CLOCK_MONOTONIC is not the kernel's inside a time namespace.
    const uint64_t before_ns = ClockNs();
    const uint64_t kernel_ns = clock_stream_->Now();
    on_our_clock_ =
        monotonic() && kernel_ns + kNsPerMs >= before_ns && kernel_ns <= ClockNs() + kNsPerMs;
  }

  std::string name() const override { return "tracefs"; }
  std::string clock() const override { return monotonic() ? "monotonic" : buffers_.clock; }
  const std::vector<Schema>& schemas() const override { return schemas_; }
  std::vector<int> descriptors() const override { return {timer_.get()}; }

  bool kernel_keeps_scope() const override {
    return std::all_of(buffers_.buffers.begin(), buffers_.buffers.end(),
                       [](const TraceBuffer& buffer) { return buffer.limited_to_scope; });
  }

  uint64_t Now() const override { return on_our_clock_ ? ClockNs() : clock_stream_->Now(); }

  std::vector<Notice> notices() const override {
    std::vector<Notice> notices = buffers_.notices;
    const FtraceDecoder::Counts& counts = decoder_.counts();
    const uint64_t skipped = counts.unknown_records + counts.malformed_records;
    if (skipped + counts.damaged_pages > 0) {
      notices.push_back({"skipped_records",
                         fmt::format("{} entries and {} pages of the trace buffer were no events "
                                     "that could be decoded, and were left out",
                                     skipped, counts.damaged_pages)});
    }
    return notices;
  }

  void Start() override {
    // In this order, a thread is either listed or seen to be born.
    SetTracing("1");
    tasks_.ListRunningTasks();
    if (boot_) tasks_.RecallNames(buffers_.buffers.front().files.Read("saved_cmdlines"));
    ArmTimer(kBusyTracePeriodNs);
  }

  void Drain(uint64_t until_ns, EventReceiver& receiver) override {
    receiver_ = &receiver;
    AdoptCpus(cpus_.Online());
    ReadSources(Now(), until_ns);
    bool busy = false;
    for (Source& source : sources_) {
      // A buffer that was full at any time since the last drain has given most of its pages now.
      if (source.bytes_read >= source.capacity_bytes / 4) CountLosses(source, Now());
      busy = busy || source.bytes_read >= source.capacity_bytes / 16;
    }
    Release(until_ns);
    ArmTimer(busy ? kBusyTracePeriodNs : kQuietTracePeriodNs);
  }

  void Stop(EventReceiver& receiver) override {
    receiver_ = &receiver;
    SetTracing("0");
    const uint64_t end_ns = Now();
    AdoptCpus(cpus_.Online());
    AdoptCpus(cpus_.HaveRun());
    ReadSources(boot_ ? end_ns : UINT64_MAX, end_ns);
    for (Source& source : sources_) CountLosses(source, end_ns);
    Release(boot_ ? end_ns : UINT64_MAX);
  }

 private:
  // The decoder takes the index of a source for its CPU, since each CPU may have two.
  struct Source {
    TraceStream stream;
    uint32_t index = 0;
    uint64_t capacity_bytes = 0;
    size_t page_bytes = 0;
    bool recorded = false;  // Else its CPU is read only to follow tasks.
    bool follows_tasks = false;
    uint64_t last_ns = 0;
    uint64_t bytes_read = 0;  // In this drain.
    bool empty = false;
  };

  bool monotonic() const { return buffers_.clock == "mono"; }

  void AddFormat(const Tracefs& tracefs, const std::string& event, const EnumLookup& enums,
                 bool recorded) {
    const auto known = [&](const Schema& schema) { return schema.name == event; };
    const auto found = std::find_if(schemas_.begin(), schemas_.end(), known);
    if (found != schemas_.end()) {
      if (!recorded) tasks_.AddSchema(*found);
      return;
    }
    TracepointFormat format(event.substr(0, event.find(':')), tracefs.EventFormat(event),
                            next_schema_++, {kHostByteOrder, page_format_.word_bytes}, enums);
    if (format.notice()) AddNotice(buffers_.notices, *format.notice());
    if (recorded) {
      schemas_.push_back(format.schema());
    } else {
      tasks_.AddSchema(format.schema());
    }
    decoder_.AddFormat(std::move(format));
  }

  void OpenSource(const TraceBuffer& buffer, uint32_t cpu) {
    // From Linux 6.8, each buffer has a page size of its own.
    const size_t page_bytes = ParseHeaderPage(buffer.files.Read("events/header_page")).page_bytes;
    sources_.push_back({.stream = TraceStream(buffer.files, cpu),
                        .index = static_cast<uint32_t>(sources_.size()),
                        .capacity_bytes = buffer.bytes_per_cpu,
                        .page_bytes = page_bytes,
                        .recorded = plan_.Records(cpu),
                        .follows_tasks = !buffer.task_events.empty()});
  }

  // The kernel gives a new CPU a buffer like the others' before it runs, and keeps that while the
  // CPU is offline. So nothing is missed, if only the buffer is read.
  void AdoptCpus(const std::vector<uint32_t>& cpus) {
    for (TraceBuffer& buffer : buffers_.buffers) {
      for (const uint32_t cpu : cpus) {
        const auto place = std::lower_bound(buffer.cpus.begin(), buffer.cpus.end(), cpu);
        if (place != buffer.cpus.end() && *place == cpu) continue;
        buffer.cpus.insert(place, cpu);
        OpenSource(buffer, cpu);
      }
    }
  }

  void SetTracing(const char* value) const {
    for (const TraceBuffer& buffer : buffers_.buffers) {
      if (buffer.instance) buffer.files.Write("tracing_on", value);
    }
  }

  void ArmTimer(uint64_t delay_ns) const {
    itimerspec timer{};
    timer.it_value.tv_nsec = static_cast<decltype(timer.it_value.tv_nsec)>(delay_ns);
    timerfd_settime(timer_.get(), 0, &timer, nullptr);
  }

  // Always reads the source that is furthest behind, so that a large buffer, as at boot, passes
  // through in time order and in little memory.
  void ReadSources(uint64_t limit_ns, uint64_t until_ns) {
    tasks_.BeginDrain(*receiver_);
    for (Source& source : sources_) {
      source.bytes_read = 0;
      source.empty = false;
    }
    constexpr size_t kPagesBetweenReleases = 64;
    for (size_t pages = 1;; ++pages) {
      const auto next =
          std::min_element(sources_.begin(), sources_.end(), [](const Source& a, const Source& b) {
            return std::pair(a.empty, a.last_ns) < std::pair(b.empty, b.last_ns);
          });
      if (next->empty || next->last_ns > limit_ns) return;
      if (pages % kPagesBetweenReleases == 0 && next->last_ns > kTraceStackDelayNs) {
        Release(std::min(until_ns, next->last_ns - kTraceStackDelayNs));
      }
      ReadPage(*next);
    }
  }

  void ReadPage(Source& source) {
    page_.resize(source.page_bytes);
    source.empty = !source.stream.ReadPage(page_);
    if (source.empty) return;
    source.bytes_read += page_.size();
    // Only the top-level buffer overwrites, and marks the page that follows what it lost.
    const RingPageReader reader(page_, page_format_, kHostByteOrder);
    if (reader.missed_events()) CountLosses(source, reader.time_ns());
    source.last_ns = decoder_.AddPage(source.index, page_);
  }

  void CountLosses(Source& source, uint64_t time_ns) {
    const uint64_t count = source.stream.TakeLosses();
    if (count == 0) return;
    if (source.recorded) QueueRecord({time_ns, Loss{source.stream.cpu(), count}});
    if (source.follows_tasks) QueueRecord({time_ns, Gap{}});
  }

  void QueueRecord(HistoryRecord record) {
    const auto later = std::find_if(queued_.begin(), queued_.end(), [&](const HistoryRecord& one) {
      return one.time_ns > record.time_ns;
    });
    queued_.insert(later, std::move(record));
  }

  void SendQueuedRecords(uint64_t until_ns) {
    while (!queued_.empty() && queued_.front().time_ns <= until_ns) {
      if (std::holds_alternative<Gap>(queued_.front().what)) tasks_.ListRunningTasks();
      receiver_->OnRecord(std::move(queued_.front()));
      queued_.pop_front();
    }
  }

  void Release(uint64_t until_ns) {
    decoder_.Release(until_ns);
    SendQueuedRecords(until_ns);
  }

  void OnEntry(const Schema& schema, EventParts& parts) {
    SendQueuedRecords(parts.time_ns);
    const Source& source = sources_[parts.cpu];
    parts.cpu = source.stream.cpu();
    if (source.follows_tasks && tasks_.Follow(schema, parts)) return;
    if (!source.recorded) return;
    tasks_.Identify(parts);
    receiver_->OnEvent(schemas_[schema.id], parts.View());
  }

  const RecordingPlan plan_;
  CpuWatch cpus_;
  bool boot_;
  bool on_our_clock_ = false;
  TraceBuffers buffers_;
  std::deque<Source> sources_;  // Closed before the instances are removed.
  const TraceStream* clock_stream_ = nullptr;
  RingPageFormat page_format_;
  // Events leave through OnEntry, and losses are counted from the kernel's statistics.
  Sink unused_sink_;
  Collector unused_collector_{unused_sink_, 1};
  FtraceDecoder decoder_;
  TraceTasks tasks_;
  UniqueFd timer_;
  std::vector<Schema> schemas_;  // By id: those that only follow tasks are numbered after them.
  SchemaId next_schema_ = 0;
  std::deque<HistoryRecord> queued_;  // Losses, in time order, until the events reach them.
  std::string page_;
  EventReceiver* receiver_ = nullptr;
};

}  // namespace

std::unique_ptr<Backend> MakeTracefsBackend(const Tracefs& tracefs, const RecordingPlan& plan,
                                            const EnumLookup& enums) {
  return std::make_unique<TracefsBackend>(tracefs, plan, enums);
}

}  // namespace kmem
