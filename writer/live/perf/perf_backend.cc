#include "kmem/writer/live/perf/perf_backend.h"

#include <fmt/core.h>

#include <boost/unordered/unordered_flat_map.hpp>
#include <utility>

#include "kmem/format/bytes.h"
#include "kmem/io/clock.h"
#include "kmem/writer/decode/run_heap.h"
#include "kmem/writer/live/cgroup_events.h"
#include "kmem/writer/live/kernel/proc_scan.h"
#include "kmem/writer/live/perf/perf_probe.h"
#include "kmem/writer/live/perf/perf_session.h"
#include "kmem/writer/live/perf/perf_watch.h"

namespace kmem {
namespace {

// Tasks outside our pid namespace have the number 0, and those that are nearly gone have -1.
bool NamesVisibleTask(HistoryRecord& record) {
  if (auto* fork = std::get_if<TaskFork>(&record.what)) {
    if (fork->parent_pid <= 0) fork->parent_pid = fork->parent_tid = kUnknownPid;
  }
  return std::visit(
      [](const auto& what) {
        if constexpr (requires { what.pid; }) return what.pid > 0;
        return false;
      },
      record.what);
}

// Perf gives no ids for a task that has been reaped, although it runs a moment longer, and
// interrupts run in its name. A tracepoint's own record still holds the tid.
class ExitedTasks {
 public:
  void Add(const TaskExit& exit) {
    constexpr size_t kGeneration = 4096;
    if (recent_.size() == kGeneration) older_ = std::exchange(recent_, {});
    recent_[exit.tid] = exit.pid;
  }

  int32_t ProcessOf(int32_t tid) const {
    for (const auto* generation : {&recent_, &older_}) {
      if (const auto found = generation->find(tid); found != generation->end()) {
        return found->second;
      }
    }
    return kUnknownPid;
  }

 private:
  boost::unordered_flat_map<int32_t, int32_t> recent_;
  boost::unordered_flat_map<int32_t, int32_t> older_;
};

// Merges the CPUs' buffers by time where they lie, so that no record is copied.
class PerfBackend : public Backend {
 public:
  PerfBackend(const Tracefs& tracefs, const RecordingPlan& plan, const EnumLookup& enums)
      : clock_(ProbePerfClock()),
        session_(tracefs, plan, clock_.monotonic, enums),
        watch_(session_, plan) {
    for (const PerfSource& source : session_.sources()) {
      if (source.gives_events()) schemas_.push_back(source.schema);
    }
  }

  std::string name() const override { return "perf"; }
  std::string clock() const override { return clock_.monotonic ? "monotonic" : "perf"; }
  uint64_t Now() const override { return ClockNs() + clock_.offset_ns; }
  const std::vector<Schema>& schemas() const override { return schemas_; }

  std::vector<Notice> notices() const override {
    std::vector<Notice> notices;
    for (const PerfSource& source : session_.sources()) {
      if (!source.gives_events() || !source.format) continue;
      if (source.format->notice()) AddNotice(notices, *source.format->notice());
    }
    if (malformed_ != 0) {
      notices.push_back(
          {"malformed_records",
           fmt::format("{} samples did not fit their event's format and were left out",
                       malformed_)});
    }
    return notices;
  }

  std::vector<std::string> muted_events() const override { return watch_.muted(); }
  uint64_t patience_ns() const override { return watch_.patience_ns(); }

  bool StartRecords() override {
    watch_.Prepare(Now());
    session_.EnableRecords();
    return true;
  }
  void Start() override {
    session_.EnableRecords();
    session_.EnableEvents();
  }

  std::vector<int> descriptors() const override {
    std::vector<int> descriptors{watch_.fd()};
    for (const PerfBuffer& buffer : session_.buffers()) descriptors.push_back(buffer.ring.fd());
    return descriptors;
  }

  void Drain(uint64_t until_ns, EventReceiver& receiver) override {
    // Perf's own clock drifts from ours, so there we cannot tell what is recent.
    if (!clock_.monotonic) until_ns = UINT64_MAX;
    Merge(until_ns, receiver);
    watch_.SendLosses(until_ns, receiver);
    watch_.Look(Now(), receiver);
  }

  void Stop(EventReceiver& receiver) override {
    watch_.LookLast(Now(), receiver);
    session_.DisableAll();
    Merge(UINT64_MAX, receiver);
    watch_.SendLosses(UINT64_MAX, receiver);
    for (size_t i = 0; i < streams_.size(); ++i) ReportLastLoss(i, receiver);
  }

 private:
  struct Stream {
    PerfBuffer* buffer;
    std::string_view record;  // The next one, with its source and time.
    const PerfSource* source = nullptr;
    uint64_t time_ns = 0;
    uint64_t accounted = 0;    // Samples that were read or reported lost.
    bool weighted = false;     // The kernel counted some sample as many.
    bool gap_is_last = false;  // Nothing has come since we sent a Gap.
  };

  struct Turn {
    uint64_t time_ns;
    size_t sequence;  // Index of streams_.
  };

  // Finds the stream's next record. False if it has none.
  bool Peek(Stream& stream) {
    constexpr size_t kIdBytes = 8;
    for (PerfRing& ring = stream.buffer->ring;; ring.Pop(stream.record.size()), ++malformed_) {
      const std::string_view record = stream.record = ring.Front();
      if (record.empty()) return false;
      const size_t id_at = TypeOf(record) == PERF_RECORD_SAMPLE ? PerfRecordHeader::kBytes
                                                                : record.size() - kIdBytes;
      if (id_at + kIdBytes > record.size()) continue;
      const auto found = sources_.find(Load<uint64_t>(record.data() + id_at, kHostByteOrder));
      if (found == sources_.end()) continue;
      stream.source = found->second;
      stream.time_ns = stream.source->parser.Time(record).value_or(stream.time_ns);
      return true;
    }
  }

  static uint32_t TypeOf(std::string_view record) {
    return PerfRecordHeader::At(record.data(), kHostByteOrder).type;
  }

  // The session may have opened more since the last time. Those come last.
  void LearnNewEvents() {
    const std::vector<OpenPerfEvent>& events = session_.events();
    for (auto event = events.rbegin(); event != events.rend(); ++event) {
      if (!sources_.emplace(event->id, event->source).second) break;
    }
    while (streams_.size() < session_.buffers().size()) {
      streams_.push_back({&session_.buffers()[streams_.size()]});
    }
  }

  void Merge(uint64_t until_ns, EventReceiver& receiver) {
    LearnNewEvents();
    for (Stream& stream : streams_) stream.buffer->ring.Refresh();
    for (size_t i = 0; i < streams_.size(); ++i) {
      Stream& stream = streams_[i];
      if (Peek(stream) && stream.time_ns <= until_ns) turns_.Push({stream.time_ns, i});
    }
    while (turns_.size() != 0) {
      Stream& stream = streams_[turns_.top().sequence];
      Deliver(stream, receiver);
      stream.buffer->ring.Pop(stream.record.size());
      const bool more = Peek(stream);
      if (more && stream.time_ns <= until_ns) {
        turns_.top().time_ns = stream.time_ns;
        turns_.Advanced();
      } else {
        turns_.Pop();
        EndTurn(stream, more, receiver);
      }
    }
  }

  static void EndTurn(Stream& stream, bool more, EventReceiver& receiver) {
    PerfRing& ring = stream.buffer->ring;
    ring.Release();
    // The kernel reports a loss only with the next record that fits, which is too late for names.
    if (!stream.buffer->holds_events && !more && ring.TakeCrowded()) {
      receiver.OnRecord({stream.time_ns, Gap{}});
      stream.gap_is_last = true;
    }
  }

  void Deliver(Stream& stream, EventReceiver& receiver) {
    if (TypeOf(stream.record) == PERF_RECORD_BPF_EVENT) {
      watch_.OnBpfRecord(stream.record, stream.time_ns, receiver);
    } else if (TypeOf(stream.record) != PERF_RECORD_SAMPLE) {
      DeliverRecord(stream, receiver);
    } else if (stream.source->gives_events()) {
      DeliverSample(stream, receiver);
    } else {
      DeliverContext(stream, receiver);
    }
  }

  void DeliverContext(const Stream& stream, EventReceiver& receiver) {
    const PerfSource& source = *stream.source;
    const bool named = source.parser.ParseSample(stream.record, sample_) &&
                       source.format->Decode(sample_.raw, parts_);
    if (source.kind == PerfSource::Kind::kModuleLoads) {
      receiver.OnModuleLoad(stream.time_ns, named ? parts_.Text(source.schema, "name") : "");
    } else if (named) {
      DeliverCgroupEvent(source.schema, parts_, stream.time_ns, receiver);
    }
  }

  void DeliverSample(Stream& stream, EventReceiver& receiver) {
    const PerfSource& source = *stream.source;
    ++stream.accounted;
    if (!source.parser.ParseSample(stream.record, sample_) ||
        (source.format && sample_.raw.size() < source.format->fixed_bytes())) {
      ++malformed_;
      return;
    }
    if (sample_.pid == own_pid_ && IsEchoOfWatch(source)) return;
    stream.weighted |= sample_.period > 1;
    const Task task = TaskOfSample(source);
    Collector::Likeness* likeness =
        source.memo_kind ? memo_.Find(*source.memo_kind, sample_) : nullptr;
    if (likeness != nullptr &&
        receiver.OnEventLike(source.schema, *likeness, sample_.time_ns, stream.buffer->cpu, task,
                             source.format->Address(sample_.raw))) {
      return;
    }
    if (!source.format) {
      source.parser.FillSampleValues(sample_, parts_);
    } else if (!source.format->Decode(sample_.raw, parts_)) {
      ++malformed_;
      return;
    }
    source.parser.FillContext(sample_, parts_);
    parts_.cpu = stream.buffer->cpu;
    parts_.task = task;
    const Collector::Likeness added = receiver.OnEvent(source.schema, parts_.View());
    if (likeness != nullptr) *likeness = added;
  }

  // Each question about BPF programs makes the kernel free an array of no bytes.
  bool IsEchoOfWatch(const PerfSource& source) const {
    constexpr uint64_t kZeroSizePointer = 16;
    return source.format && source.format->Address(sample_.raw) == kZeroSizePointer;
  }

  Task TaskOfSample(const PerfSource& source) const {
    const bool hidden =
        sample_.tid == 0 && (!source.format || source.format->CommonPid(sample_.raw) != 0);
    if (hidden) return {};
    if (sample_.tid == kUnknownPid && source.format && has_host_pids_) {
      const int32_t tid = source.format->CommonPid(sample_.raw);
      return {exited_.ProcessOf(tid), tid};
    }
    return {sample_.pid, sample_.tid};
  }

  void DeliverRecord(Stream& stream, EventReceiver& receiver) {
    const bool after_gap = std::exchange(stream.gap_is_last, false);
    std::optional<HistoryRecord> record = stream.source->parser.ParseHistory(stream.record);
    if (!record) return;
    if (auto* loss = std::get_if<Loss>(&record->what)) {
      if (after_gap) return;  // Known already, and perhaps mended.
      loss->cpu = stream.buffer->cpu;
      stream.accounted += loss->count.value_or(0);
      if (!stream.buffer->holds_events) record->what = Gap{};
    } else if (!NamesVisibleTask(*record)) {
      return;
    } else if (const auto* exit = std::get_if<TaskExit>(&record->what)) {
      exited_.Add(*exit);
    }
    receiver.OnRecord(std::move(*record));
  }

  // A buffer that stayed full to the end never reports its loss, but the events' counters tell.
  void ReportLastLoss(size_t buffer, EventReceiver& receiver) {
    const Stream& stream = streams_[buffer];
    if (!stream.buffer->holds_events || !stream.buffer->ring.TakeCrowded()) return;
    uint64_t hits = stream.buffer->closed_hits;
    for (const OpenPerfEvent& event : session_.events()) {
      if (event.buffer == buffer) hits += ReadPerfCounter(event.fd.get()).hits;
    }
    if (hits <= stream.accounted) return;
    Loss loss{.cpu = stream.buffer->cpu};
    if (!stream.weighted) loss.count = hits - stream.accounted;
    receiver.OnRecord({Now(), loss});
  }

  PerfClock clock_;
  PerfSession session_;
  PerfWatch watch_;
  std::vector<Schema> schemas_;
  boost::unordered_flat_map<uint64_t, const PerfSource*> sources_;  // By the id of each event.
  std::vector<Stream> streams_;                                     // One for each buffer.
  RunHeap<Turn> turns_;
  PerfSample sample_;
  SampleMemo memo_{size_t{512} << 10};
  EventParts parts_;
  ExitedTasks exited_;
  int32_t own_pid_ = getpid();
  bool has_host_pids_ = !InNestedPidNamespace();
  uint64_t malformed_ = 0;
};

}  // namespace

std::unique_ptr<Backend> MakePerfBackend(const Tracefs& tracefs, const RecordingPlan& plan,
                                         const EnumLookup& enums) {
  return std::make_unique<PerfBackend>(tracefs, plan, enums);
}

}  // namespace kmem
