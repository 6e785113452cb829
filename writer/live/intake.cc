#include "kmem/writer/live/intake.h"

#include <algorithm>

#include "kmem/writer/live/sample_filter.h"
#include "kmem/writer/time_order.h"

namespace kmem {
namespace {

MappingChoice MappingsOfPlan(const RecordingPlan& plan) {
  if (plan.faults) return MappingChoice::kAll;
  return plan.has_stacks() ? MappingChoice::kExecutable : MappingChoice::kNone;
}

std::vector<bool> SchemasThatTrackLifetimes(const Backend& backend, const RecordingPlan& plan) {
  std::vector<bool> tracks;
  for (const Schema& schema : backend.schemas()) {
    if (schema.id >= tracks.size()) tracks.resize(schema.id + 1);
    const auto tracked = [&](const PlannedEvent& event) {
      return event.tracks_lifetimes && event.system + ":" + event.name == schema.name;
    };
    tracks[schema.id] = schema.name.starts_with(kProbeSystem) ||
                        std::any_of(plan.events.begin(), plan.events.end(), tracked);
  }
  return tracks;
}

}  // namespace

Intake::Intake(const Backend& backend, const RecordingPlan& plan, TaskScope scope,
               TaskCgroups cgroups, const PageLayout* layout,
               const std::function<void(const Mapping&)>& mapped, Backlog& backlog)
    : backend_(backend),
      scope_(std::move(scope)),
      cgroups_(std::move(cgroups)),
      sampling_(plan.sampling),
      layout_(layout),
      mappings_(MappingsOfPlan(plan)),
      mapped_(mapped),
      backlog_(backlog),
      collector_(*this) {
  if (plan.other_tasks) keeps_others_ = SchemasThatTrackLifetimes(backend, plan);
}

// A full buffer may have turned away the record of a fork. The kernel lets strangers pass only in
// the scheduler's events, which concern two tasks.
bool Intake::IsLostChild(const Schema& schema, int32_t pid) const {
  return backend_.kernel_keeps_scope() && !scope_.Awaits(pid) && !schema.name.starts_with("sched:");
}

Intake::Standing Intake::StandingOf(const Schema& schema, const Task& task) const {
  if (cgroups_.has_scope()
          ? cgroups_.Contains(task.pid)
          : !task.other && (scope_.Contains(task.pid) || IsLostChild(schema, task.pid))) {
    return Standing::kInScope;
  }
  const bool kept = schema.id < keeps_others_.size() && keeps_others_[schema.id];
  return kept ? Standing::kOther : Standing::kUnwanted;
}

Collector::Likeness Intake::OnEvent(const Schema& schema, const NewEvent& event) {
  latest_ns_ = event.time_ns;
  const Standing standing = StandingOf(schema, event.task);
  if (standing == Standing::kUnwanted) return {};
  if (sampling_ && !ProbeEventIsInSample(*sampling_, layout_, schema, event)) return {};
  const Collector::Likeness likeness = standing == Standing::kInScope
                                           ? collector_.Add(schema, event)
                                           : collector_.Add(schema, {.time_ns = event.time_ns,
                                                                     .cpu = event.cpu,
                                                                     .task = {.other = true},
                                                                     .values = event.values,
                                                                     .strings = event.strings});
  CountEvent(standing);
  return likeness;
}

bool Intake::OnEventLike(const Schema& schema, const Collector::Likeness& likeness,
                         uint64_t time_ns, uint32_t cpu, const Task& task, uint64_t address) {
  latest_ns_ = time_ns;
  const Standing standing = StandingOf(schema, task);
  if (standing == Standing::kUnwanted) return true;
  const Task shown = standing == Standing::kInScope ? task : Task{.other = true};
  if (!collector_.AddLike(likeness, time_ns, cpu, shown, address)) return false;
  CountEvent(standing);
  return true;
}

void Intake::CountEvent(Standing standing) {
  ++(standing == Standing::kInScope ? progress_.events : progress_.other_events);
}

void Intake::OnRecord(HistoryRecord record) {
  auto* name = std::get_if<TaskName>(&record.what);
  const bool enters = name != nullptr && name->exec && scope_.Awaits(name->pid);
  if (!scope_.Admit(record)) return;
  if (enters) name->cgroup = command_cgroup_;
  if (const auto* fork = std::get_if<TaskFork>(&record.what)) {
    Keep(record);
    return NoteBirth(*fork, record.time_ns);
  }
  if (const auto* loss = std::get_if<Loss>(&record.what)) {
    progress_.lost_events += loss->count.value_or(0);
    if (!loss->count) progress_.lost_is_exact = false;
  } else if (const auto* exit = std::get_if<TaskExit>(&record.what)) {
    if (exit->pid == exit->tid && scope_.IsRoot(exit->pid)) last_exit_ns_ = record.time_ns;
    cgroups_.OnExit(*exit, record.time_ns);
  } else if (std::holds_alternative<Gap>(record.what)) {
    has_gap_ = true;
    OnNotice({"task_records_lost",
              "records of forks, names and mappings were lost, so some tasks may be unnamed, or "
              "wrongly left out of the scope; record with a larger -m"});
  }
  Keep(std::move(record));
}

void Intake::NoteBirth(const TaskFork& fork, uint64_t time_ns) {
  std::string cgroup = cgroups_.OnFork(fork);
  if (cgroup.empty()) return;
  // Only a name can carry it, and the child has its parent's.
  for (HistoryRecord& record : DescribeProcess(fork.parent_pid, MappingChoice::kNone, time_ns)) {
    const TaskName& parent = std::get<TaskName>(record.what);
    if (parent.tid == fork.parent_tid)
      Keep({time_ns, TaskName{fork.pid, fork.pid, parent.comm, false, cgroup}});
  }
}

void Intake::OnCgroupChange(const CgroupChange& change) {
  if (!cgroups_.IsOurs(change)) return;
  if (change.pid == 0) {
    delivery_.removed_cgroups.emplace_back(change.path, change.time_ns);
    return;
  }
  // In version 1 a single thread may move, and then its process stays.
  if (ProcessOfThread(change.pid).value_or(change.pid) != change.pid) return;
  if (scope_.Awaits(change.pid)) command_cgroup_ = cgroups_.OnMove(change);
  if (!scope_.Contains(change.pid)) return;
  Keep({change.time_ns, TaskName{change.pid, change.pid, std::string(change.comm), false,
                                 cgroups_.OnMove(change)}});
}

void Intake::OnNotice(const Notice& notice) {
  if (AddNotice(noticed_, notice)) delivery_.notices.push_back(notice);
}

void Intake::Keep(HistoryRecord record) {
  const auto* mapping = std::get_if<Mapping>(&record.what);
  if (mapping != nullptr && mapped_) mapped_(*mapping);
  collector_.Add(std::move(record));
}

void Intake::DescribePresent() {
  const uint64_t start_ns = backend_.Now();
  std::vector<ModuleLoad> modules = modules_.Look().arrived;
  timeline_.Begin(start_ns, modules);
  for (ModuleLoad& module : modules) Keep({0, std::move(module)});
  DescribeTasks(0);
  collector_.Flush();
  if (!delivery_.history.empty()) Send(nullptr);
}

void Intake::DescribeTasks(uint64_t time_ns) {
  if (scope_.everything())
    Keep({time_ns, TaskName{0, 0, "swapper", false, HasCgroups() ? "/" : ""}});
  if (!ProcShowsOurPids()) return;
  for (const int32_t pid : ListProcesses()) {
    if (scope_.Awaits(pid)) command_cgroup_ = cgroups_.Read(pid);
    if (!scope_.Contains(pid)) continue;
    std::string cgroup = cgroups_.Read(pid);
    for (HistoryRecord& record : DescribeProcess(pid, mappings_, time_ns)) {
      if (auto* name = std::get_if<TaskName>(&record.what))
        name->cgroup = std::exchange(cgroup, {});
      Keep(std::move(record));
    }
  }
}

void Intake::Restate(uint64_t time_ns) {
  has_gap_ = false;
  if (ProcShowsOurPids()) scope_.AdoptDescendants();
  for (HistoryRecord& record : timeline_.TakeUntil(time_ns)) Keep(std::move(record));
  Keep({time_ns, Checkpoint{}});
  for (ModuleLoad& module : timeline_.Loaded()) Keep({time_ns, std::move(module)});
  DescribeTasks(time_ns);
}

void Intake::OnModuleLoad(uint64_t time_ns, std::string_view name) {
  latest_ns_ = time_ns;
  timeline_.Announce(time_ns, std::string(name));
  LookAtModules(name);
}

void Intake::LookAtModules(std::string_view announced) {
  const uint64_t start_ns = std::max(backend_.Now(), latest_ns_);
  ModuleWatcher::Changes changes = modules_.Look(announced);
  Delivery wanted;
  for (const ModuleLoad& module : changes.arrived) wanted.new_modules.push_back(module.name);
  if (changes.rebuilt) wanted.new_modules.push_back(changes.rebuilt->name);
  timeline_.AddLook(start_ns, std::max(backend_.Now(), start_ns), std::move(changes));
  if (!wanted.new_modules.empty()) backlog_.Push(wanted, nullptr);  // Symbols may soon be gone.
}

// A batch must not leave without its modules.
void Intake::Send(const Batch* batch) {
  if (batch != nullptr) LookAtModules();
  const std::vector<HistoryRecord> modules = timeline_.TakeUntil(latest_ns_);
  if (!modules.empty()) {
    AddHistory(modules);
    SortByTime(delivery_.history);
  }
  backlog_.Push(delivery_, batch);
}

void Intake::Tick(uint64_t elapsed_ns, bool in_grace) {
  collector_.Flush();
  progress_.elapsed_ns = elapsed_ns;
  progress_.in_grace = in_grace;
  delivery_.tick = progress_;
  Send(nullptr);
}

void Intake::AddHistory(std::span<const HistoryRecord> records) {
  delivery_.history.insert(delivery_.history.end(), records.begin(), records.end());
}

void Intake::AddEvents(const Batch& batch) { Send(&batch); }

}  // namespace kmem
