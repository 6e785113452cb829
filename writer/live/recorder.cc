#include "kmem/writer/live/recorder.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <exception>
#include <thread>
#include <tuple>

#include "kmem/format/text.h"
#include "kmem/format/version.h"
#include "kmem/io/clock.h"
#include "kmem/symbolizer/elf/kallsyms_fit.h"
#include "kmem/writer/decode/ring_page.h"
#include "kmem/writer/decode/tracepoint_format.h"
#include "kmem/writer/live/backlog.h"
#include "kmem/writer/live/census/removed_cgroups.h"
#include "kmem/writer/live/drain_loop.h"
#include "kmem/writer/live/kernel/target_facts.h"
#include "kmem/writer/live/memory_budget.h"
#include "kmem/writer/live/recording_plan.h"
#include "kmem/writer/live/scan/reuse_watch.h"

namespace kmem {
namespace {

constexpr size_t kRecorderBacklogBytes = size_t{7} << 20;  // Three full batches.
constexpr const char* kKillFirst = "1000";
constexpr const char* kKillNever = "-1000";

// Unique without the kernel's entropy, which a board may still lack early in its boot.
std::string NewRecordingId(const Target& target) {
  const uint64_t boot = std::hash<std::string>()(target.boot_id.value_or(""));
  return fmt::format("{:016x}{:08x}{:08x}", ClockNs(CLOCK_REALTIME), boot & 0xffffffff, getpid());
}

std::optional<Notice> NoticeOfSymbols(const KernelSymbols& symbols) {
  if (symbols.hidden()) return HiddenSymbolsNotice("/proc/kallsyms");
  if (!symbols.empty()) return std::nullopt;
  return Notice{"symbols_missing",
                "there is no /proc/kallsyms, so kernel addresses have no names; report with -k "
                "VMLINUX, or build the kernel with CONFIG_KALLSYMS=y"};
}

// Some users may not lower it, and then record without that protection.
void SetOomScore(std::string_view score) {
  const UniqueFd file(open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC));
  std::ignore = write(file.get(), score.data(), score.size());
}

std::unique_ptr<ChildCommand> ForkCommand(const RecordOptions& options) {
  if (options.command.empty()) return nullptr;
  return std::make_unique<ChildCommand>(options.command, options.command_output_to_stderr);
}

}  // namespace

struct Recorder::State {
  explicit State(RecordOptions asked);

  std::optional<int32_t> command_pid() const {
    return command ? std::optional(command->pid()) : std::nullopt;
  }
  // With --own-only the rest of the machine is to pay as little as it can.
  SnapshotDepth depth() const {
    return options.own_only ? SnapshotDepth::kSparing : SnapshotDepth::kQuick;
  }
  void Note(const std::optional<Notice>& notice) {
    if (notice) AddNotice(facts.recording.notices, *notice);
  }

  PageLayoutFinding LearnKernel(const Tracefs& tracefs);
  void DescribeRecording();
  void PrepareScan(const Tracefs& tracefs);
  void SendSnapshot(Sink& sink, const RecordHooks& hooks, Snapshot::Phase phase,
                    SnapshotDepth how_deep);
  void LookForIncident(Sink& sink, const RecordHooks& hooks);
  void SendDescription(Sink& sink, const RecordHooks& hooks);
  void SendClosing(Sink& sink, const RecordHooks& hooks, uint64_t end_ns);
  ScanSummary Scan(Sink& sink, const RecordHooks& hooks, uint64_t end_ns);
  void Rotate(Sink& sink, const RecordHooks& hooks);
  bool MustCatchUp(uint64_t event_ns) const;
  void Deliver(const Delivery& delivery, Sink& sink, const RecordHooks& hooks);
  RecordProgress Write(Backlog& backlog, Sink& sink, const Tick& tick, const RecordHooks& hooks);
  DrainLimits Limits() const;
  void LearnNewCpus();
  void EndCommand(RecordResult& result) const;

  RecordOptions options;
  std::unique_ptr<ChildCommand> command;
  StopRequest stop;
  Facts facts;
  RecordingPlan plan;
  std::unique_ptr<Backend> backend;
  std::optional<PageLayout> page_layout;
  std::optional<SymbolListing> symbols;  // Megabytes, so kept only until they are sent.
  uint64_t last_event_ns = 0;            // Of the current segment.
  SnapshotTaker snapshots;
  uint64_t last_snapshot_ns = 0;
  uint64_t last_incident_ns = 0;
  uint64_t may_rotate_ns = 0;
  RemovedCgroups removed_cgroups;
  std::unique_ptr<ReuseWatch> watch;
};

Recorder::State::State(RecordOptions asked)
    : options(SettleOptions(std::move(asked))), command(ForkCommand(options)) {
  const MemoryBudget memory = MemoryBudget::Read();
  // The command has been forked by now, and keeps its own score.
  if (memory.shortage()) SetOomScore(kKillFirst);
  const Tracefs tracefs = Tracefs::Find();
  RemoveAbandonedTracing(tracefs);
  facts.target = ReadTarget();
  plan = MakeRecordingPlan(tracefs, options, command_pid(), facts.target.cpus);
  std::optional<PageLayoutFinding> pages;
  const auto learn = [&] {
    if (!pages) pages = LearnKernel(tracefs);
    return KernelKnowledge{symbols->symbols, pages->whole_layout()};
  };
  backend = ChooseBackend(tracefs, plan, options.backend, learn, facts.recording.notices);
  const std::optional<Notice> shortage =
      memory.shortage(backend->name() == "tracefs" ? plan.trace_file_bytes : 0);
  Note(shortage);
  if (shortage || options.outlives_oom) SetOomScore(shortage ? kKillFirst : kKillNever);
  learn();
  symbols->time_ns = backend->Now();
  DescribeRecording();
  if (options.scan) PrepareScan(tracefs);
}

void Recorder::State::PrepareScan(const Tracefs& tracefs) {
  std::optional<std::string> limit = WhatLimitsScan(symbols->symbols, options.scan_layouts);
  try {
    if (!limit) watch = std::make_unique<ReuseWatch>(tracefs, plan.online_cpus);
  } catch (const Error& error) {
    limit = error.what();
  }
  if (!limit) return;
  Note(Notice{"scan_limited",
              "the scan can tell only what is free, and calls nothing unreferenced: " + *limit});
}

PageLayoutFinding Recorder::State::LearnKernel(const Tracefs& tracefs) {
  facts.target.word_bits = 8 * ParseHeaderPage(tracefs.Read("events/header_page")).word_bytes;
  symbols = SymbolListing{0, ReadKernelSymbols()};
  facts.target.text_anchor = FindTextAnchor(symbols->symbols);
  Note(NoticeOfSymbols(symbols->symbols));
  PageLayoutFinding finding =
      ProbePageLayout(tracefs, symbols->symbols, options.page_layout_way, options.probes);
  page_layout = finding.layout;
  Note(finding.notice);
  // The programs need the layout for page events, even where the capture is to have none.
  const bool needed =
      options.backend == RecordOptions::BackendChoice::kBpf &&
      options.page_layout_way == PageLayoutWay::kNone &&
      std::any_of(plan.events.begin(), plan.events.end(),
                  [](const PlannedEvent& event) { return event.name.starts_with("mm_page_"); });
  if (!needed) return finding;
  return ProbePageLayout(tracefs, symbols->symbols, PageLayoutWay::kAuto, options.probes);
}

void Recorder::State::DescribeRecording() {
  Recording& recording = facts.recording;
  recording.id = NewRecordingId(facts.target);
  recording.tool = fmt::format("kmem-archive {}", Version());
  recording.source = backend->name();
  recording.command_line = options.command_line;
  recording.clock = backend->clock();
  recording.wall_clock = WallClock{backend->Now(), ClockNs(CLOCK_REALTIME)};
  recording.scope = {.system_wide = options.system_wide,
                     .pids = plan.pids,
                     .cpus = plan.all_cpus ? std::vector<uint32_t>{} : plan.cpus,
                     .command = options.command,
                     .other_tasks = plan.other_tasks};
  recording.scope.cgroup = options.cgroup;
  recording.sampling = options.sampling;
  if (options.cgroup && CgroupIsAbsent(*options.cgroup)) {
    Note(Notice{
        "cgroup_absent",
        fmt::format("there was no cgroup {} at the start, so nothing is in scope until there "
                    "is; /proc/PID/cgroup has a task's path",
                    *options.cgroup)});
  }
  if (!options.filter.empty()) recording.scope.filter = options.filter;
  for (const Notice& notice : backend->notices()) Note(notice);
  recording.blind_spots = BlindSpotsOfRecording(options, *backend);
  for (const BlindSpot& spot : recording.blind_spots) {
    if (options.vmalloc && spot.name == InfoOf(ProbeEvent::kVmalloc).name()) {
      throw Error("--vmalloc: " + spot.reason);
    }
  }
  if (options.system_wide && InNestedPidNamespace()) {
    Note(Notice{"pid_namespace",
                "the recorder ran in a pid namespace, so tasks outside it have no pid or name"});
  }
}

void Recorder::State::SendSnapshot(Sink& sink, const RecordHooks& hooks, Snapshot::Phase phase,
                                   SnapshotDepth how_deep) {
  const bool is_first = std::exchange(last_snapshot_ns, backend->Now()) == 0;
  Snapshot snapshot = snapshots.Take(phase, last_snapshot_ns, how_deep);
  if (phase == Snapshot::Phase::kEnd) removed_cgroups.AddTo(snapshot);
  const std::string* log = snapshot.Find("kernel_log");
  if (!is_first && log != nullptr && !log->empty() && hooks.incident) {
    last_incident_ns = last_snapshot_ns;
    hooks.incident();
  }
  sink.AddSnapshot(snapshot);
}

// A segment may last for hours, and the machine not live to its end.
void Recorder::State::LookForIncident(Sink& sink, const RecordHooks& hooks) {
  constexpr uint64_t kLeastNsApart = 5000 * kNsPerMs;
  if (hooks.incident && backend->Now() > last_snapshot_ns + kLeastNsApart &&
      snapshots.HasIncident()) {
    SendSnapshot(sink, hooks, Snapshot::Phase::kSeries, SnapshotDepth::kCheap);
  }
}

void Recorder::State::SendDescription(Sink& sink, const RecordHooks& hooks) {
  sink.SetFacts(facts);
  sink.AddSchemas(backend->schemas());
  if (page_layout) sink.SetPageLayout(*page_layout);
  if (!symbols) symbols = SymbolListing{backend->Now(), ReadKernelSymbols()};
  if (!symbols->symbols.empty()) sink.AddSymbols(*symbols);
  symbols.reset();
  SendSnapshot(sink, hooks, Snapshot::Phase::kStart, depth());
}

void Recorder::State::SendClosing(Sink& sink, const RecordHooks& hooks, uint64_t end_ns) {
  SendSnapshot(sink, hooks, Snapshot::Phase::kEnd, depth());
  LearnNewCpus();
  facts.recording.end_ns = end_ns;
  sink.SetFacts(facts);
}

void Recorder::State::Rotate(Sink& sink, const RecordHooks& hooks) {
  const uint64_t begun_ns = ClockNs();
  SendClosing(sink, hooks, last_event_ns);
  const std::vector<HistoryRecord> history = hooks.next_segment();
  // The log is read as it is now, while the events may still be those from before the incident.
  if (last_event_ns < last_incident_ns && hooks.incident) hooks.incident();
  facts.recording.segment = facts.recording.segment.value_or(0) + 1;
  facts.recording.start_ns = std::exchange(last_event_ns, 0);
  facts.recording.end_ns.reset();
  SendDescription(sink, hooks);
  sink.AddHistory(history);
  may_rotate_ns = ClockNs() + 2 * (ClockNs() - begun_ns);
}

// A recorder that did little but rotate would fall ever further behind, and lose events.
bool Recorder::State::MustCatchUp(uint64_t event_ns) const {
  constexpr uint64_t kMostLagNs = 3000 * kNsPerMs;
  return ClockNs() < may_rotate_ns && backend->Now() > event_ns + kMostLagNs;
}

void Recorder::State::Deliver(const Delivery& delivery, Sink& sink, const RecordHooks& hooks) {
  const std::vector<Event>& events = delivery.batch.events;
  // Every segment gets events, however small the size that was asked for.
  if (!events.empty() && last_event_ns != 0 && hooks.segment_is_full && hooks.segment_is_full() &&
      !MustCatchUp(events.back().time_ns)) {
    Rotate(sink, hooks);
  }
  if (!delivery.notices.empty()) {
    for (const Notice& notice : delivery.notices) Note(notice);
    sink.SetFacts(facts);  // At once, since the recording may end in a crash.
  }
  for (const auto& [path, time_ns] : delivery.removed_cgroups) removed_cgroups.Add(path, time_ns);
  if (!delivery.history.empty()) sink.AddHistory(delivery.history);
  if (!delivery.new_modules.empty()) {
    const SymbolListing listing{backend->Now(), ReadModuleSymbols(delivery.new_modules)};
    if (!listing.symbols.empty()) sink.AddSymbols(listing);
  }
  if (!events.empty()) {
    sink.AddEvents(delivery.batch);
    last_event_ns = events.back().time_ns;
  }
}

RecordProgress Recorder::State::Write(Backlog& backlog, Sink& sink, const Tick& tick,
                                      const RecordHooks& hooks) {
  RecordProgress progress;
  bool work_is_left = false;
  while (!backlog.finished()) {
    if (const Delivery* delivery = backlog.Front(!work_is_left)) {
      Deliver(*delivery, sink, hooks);
      const std::optional<RecordProgress> ticked = delivery->tick;
      backlog.Pop();
      if (ticked) progress = *ticked;
      if (ticked) LookForIncident(sink, hooks);
      if (ticked && tick) tick(progress);
    }
    work_is_left = hooks.work && hooks.work();
  }
  return progress;
}

DrainLimits Recorder::State::Limits() const {
  DrainLimits limits{.command = command.get(),
                     .grace_ns = plan.other_tasks || options.system_wide ? options.grace_ns : 0,
                     .duration_ns = options.duration_ns,
                     .tick_ns = options.tick_ns};
  for (const int32_t pid : options.pids) limits.processes.emplace_back(pid);
  if (watch) limits.before_stop = [this] { watch->Start(); };
  return limits;
}

// A report needs the node of each CPU that has events.
void Recorder::State::LearnNewCpus() {
  const std::vector<uint32_t> online = ReadOnlineCpus();
  Target& target = facts.target;
  if (online.size() <= target.cpus.size() ||
      !std::includes(online.begin(), online.end(), target.cpus.begin(), target.cpus.end())) {
    return;
  }
  Target now = ReadTarget();
  target.cpus = std::move(now.cpus);
  target.nodes = std::move(now.nodes);
}

void Recorder::State::EndCommand(RecordResult& result) const {
  const bool time_is_up = !stop.made() && !command->Status();
  command->End(time_is_up ? SIGTERM : stop.signal_number());
  if (!command->Status()) result.command_left_running = command->pid();
  if (!time_is_up) result.command_status = command->Status();
  result.command_error = command->ExecError();
}

ScanSummary Recorder::State::Scan(Sink& sink, const RecordHooks& hooks, uint64_t end_ns) {
  backend.reset();
  const uint32_t stops = stop.count();
  const auto listener = [&](const ScanProgress& progress) {
    if (hooks.scanning) hooks.scanning(progress);
    return stop.count() == stops;
  };
  ScanSummary summary = ScanOutstanding(
      {options.scan_layouts, hooks.outstanding, end_ns, watch.get(), listener}, sink);
  for (const Notice& notice : summary.notices) Note(notice);
  sink.SetFacts(facts);
  return summary;
}

Recorder::Recorder(RecordOptions options) : state_(std::make_unique<State>(std::move(options))) {}

Recorder::~Recorder() = default;

RecordResult Recorder::Run(Sink& sink, const Tick& tick, const RecordHooks& hooks) {
  State& state = *state_;
  Recording& recording = state.facts.recording;
  if (hooks.next_segment) recording.segment = 0;
  recording.start_ns = state.options.boot ? 0 : state.backend->Now();
  state.SendDescription(sink, hooks);
  if (tick) tick({});

  Backlog backlog(kRecorderBacklogBytes);
  const TaskScope scope(state.options.pids, state.options.system_wide || state.options.cgroup
                                                ? std::nullopt
                                                : state.command_pid());
  Intake intake(*state.backend, state.plan, scope, TaskCgroups(state.options.cgroup),
                state.page_layout ? &*state.page_layout : nullptr, hooks.mapped, backlog);
  const DrainLimits limits = state.Limits();
  DrainOutcome outcome;
  std::exception_ptr drain_failure;
  std::thread drainer([&] {
    try {
      outcome = RunDrainLoop(*state.backend, intake, limits, state.stop);
    } catch (...) {
      drain_failure = std::current_exception();
    }
    backlog.Close();
  });

  RecordResult result;
  try {
    result.progress = state.Write(backlog, sink, tick, hooks);
  } catch (...) {
    backlog.Abandon();
    state.stop.Make(0);
    drainer.join();
    throw;
  }
  drainer.join();
  if (drain_failure) std::rethrow_exception(drain_failure);

  if (!state.options.boot && recording.segment.value_or(0) == 0) {
    recording.start_ns = outcome.start_ns;
  }
  recording.grace_start_ns = outcome.grace_start_ns;
  for (const Notice& notice : state.backend->notices()) state.Note(notice);
  recording.blind_spots = BlindSpotsOfRecording(state.options, *state.backend);
  state.SendClosing(sink, hooks, std::max(outcome.end_ns, state.last_event_ns));
  if (state.command) state.EndCommand(result);
  if (state.options.scan) result.scan = state.Scan(sink, hooks, outcome.stop_ns);
  return result;
}

const std::vector<Notice>& Recorder::notices() const { return state_->facts.recording.notices; }

void Recorder::RequestStop(int signal_number) noexcept { state_->stop.Make(signal_number); }

}  // namespace kmem
