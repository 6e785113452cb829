#include "kmem/writer/live/ftrace/trace_tasks.h"

#include <sched.h>

#include <algorithm>

#include "kmem/format/text.h"
#include "kmem/writer/live/kernel/proc_scan.h"

namespace kmem {
namespace {

// The order of TraceTasks::kEvents. Those of cgroups follow.
enum class TaskEvent { kNewTask, kRename, kExec, kExit, kModuleLoad };

// A task goes on freeing after its exit event, so it is forgotten only this much later.
constexpr uint64_t kExitedTaskMemoryNs = 30'000'000'000;

std::optional<uint64_t> TaskEventField(const Schema& schema, const EventParts& parts,
                                       std::string_view name) {
  const std::optional<uint32_t> index = schema.FieldIndex(name);
  return index ? std::optional(parts.values[*index]) : std::nullopt;
}

// Some releases, from Linux 6.14 on, leave the pid out of task_rename.
int32_t TaskEventSubject(const Schema& schema, const EventParts& parts) {
  const std::optional<uint64_t> tid = TaskEventField(schema, parts, "pid");
  return tid ? static_cast<int32_t>(*tid) : parts.task.tid;
}

}  // namespace

TraceTasks::TraceTasks(const RecordingPlan& plan)
    : awaited_command_(plan.from_exec ? std::optional(plan.pids.front()) : std::nullopt),
      scope_(plan.pids, std::nullopt) {}

void TraceTasks::AddSchema(const Schema& schema) {
  for (size_t i = 0; i < kEvents.size(); ++i) {
    if (kEvents[i] == schema.name) schemas_[i] = schema.id;
  }
}

void TraceTasks::ListRunningTasks() {
  threads_[0].pid = 0;
  for (const int32_t pid : ListProcesses()) {
    for (const int32_t tid : ListThreads(pid)) threads_[tid].pid = pid;
  }
}

void TraceTasks::RecallNames(std::string_view saved_cmdlines) {
  LineReader lines(saved_cmdlines);
  while (auto line = lines.Next()) {
    const auto tid = static_cast<int32_t>(ParseDecimal(TakeWord(*line)).value_or(0));
    if (threads_.contains(tid)) continue;
    recalled_.push_back({0, TaskName{kUnknownPid, tid, std::string(Trim(*line))}});
  }
}

void TraceTasks::BeginDrain(EventReceiver& receiver) {
  receiver_ = &receiver;
  ++drains_;
  for (HistoryRecord& record : std::exchange(recalled_, {})) Send(std::move(record));
}

TraceTasks::Thread& TraceTasks::ThreadOf(int32_t tid) {
  const auto [entry, is_new] = threads_.try_emplace(tid);
  if (is_new) entry->second.pid = ProcessOfThread(tid).value_or(kUnknownPid);
  return entry->second;
}

void TraceTasks::Send(HistoryRecord record) {
  scope_.Admit(record);
  receiver_->OnRecord(std::move(record));
}

bool TraceTasks::Follow(const Schema& schema, const EventParts& parts) {
  const auto* const found = std::find(schemas_.begin(), schemas_.end(), schema.id);
  if (found == schemas_.end()) return false;
  switch (static_cast<TaskEvent>(found - schemas_.begin())) {
    case TaskEvent::kNewTask:
      OnNewTask(schema, parts);
      break;
    case TaskEvent::kRename:
      OnRename(schema, parts);
      break;
    case TaskEvent::kExec:
      OnExec(parts);
      break;
    case TaskEvent::kExit:
      OnExit(parts);
      break;
    case TaskEvent::kModuleLoad:
      receiver_->OnModuleLoad(parts.time_ns, parts.Text(schema, "name"));
      break;
    default:
      DeliverCgroupEvent(schema, parts, parts.time_ns, *receiver_);
  }
  return true;
}

void TraceTasks::OnNewTask(const Schema& schema, const EventParts& parts) {
  const int32_t tid = TaskEventSubject(schema, parts);
  const int32_t parent_pid = ThreadOf(parts.task.tid).pid;
  const bool is_thread =
      (TaskEventField(schema, parts, "clone_flags").value_or(0) & CLONE_THREAD) != 0;
  const int32_t pid = is_thread ? parent_pid : tid;
  threads_[tid] = {.pid = pid, .comm = std::string(parts.Text(schema, "comm"))};
  Send({parts.time_ns, TaskFork{pid, tid, parent_pid, parts.task.tid}});
}

void TraceTasks::OnRename(const Schema& schema, const EventParts& parts) {
  const int32_t tid = TaskEventSubject(schema, parts);
  Thread& thread = ThreadOf(tid);
  thread.comm = parts.Text(schema, "newcomm");
  // The exec event comes after the new program is loaded. The waiting command is renamed only by
  // its exec, and enters the scope here, where it does under perf.
  const bool exec = awaited_command_ == tid;
  if (exec) awaited_command_.reset();
  Send({parts.time_ns, TaskName{thread.pid, tid, thread.comm, exec}});
}

void TraceTasks::OnExec(const EventParts& parts) {
  const int32_t pid = parts.task.tid;  // Whichever thread called exec, it is now the first.
  Thread& thread = ThreadOf(pid);
  thread = {.pid = pid, .comm = std::move(thread.comm)};
  if (!thread.comm.empty()) Send({parts.time_ns, TaskName{pid, pid, thread.comm, true}});
}

void TraceTasks::OnExit(const EventParts& parts) {
  Thread& thread = ThreadOf(parts.task.tid);
  thread.exit_ns = parts.time_ns;
  Send({parts.time_ns, TaskExit{thread.pid, parts.task.tid}});
  exits_.push_back({parts.time_ns, parts.task.tid});
  for (; exits_.front().time_ns + kExitedTaskMemoryNs < parts.time_ns; exits_.pop_front()) {
    const auto old = threads_.find(exits_.front().tid);
    if (old != threads_.end() && old->second.exit_ns == exits_.front().time_ns) threads_.erase(old);
  }
}

void TraceTasks::Identify(EventParts& parts) {
  parts.task.pid = ThreadOf(parts.task.tid).pid;
  if (!parts.user_stack.empty() && parts.task.pid > 0 && scope_.Contains(parts.task.pid)) {
    SendNewMappings(parts);
  }
}

// No tracepoint tells of mappings, so /proc is read when a stack starts in code that is unknown.
// That is some milliseconds after the event: a process that has ended by then keeps bare
// addresses, and so does one whose new name shows that it may have become another program.
void TraceTasks::SendNewMappings(const EventParts& parts) {
  const int32_t pid = parts.task.pid;
  Thread& process = ThreadOf(pid);
  const uint64_t address = parts.user_stack.front();
  const auto holds_address = [&](const auto& range) {
    return address - range.first < range.second;
  };
  if (process.maps_read_in_drain == drains_ ||
      std::any_of(process.code.begin(), process.code.end(), holds_address)) {
    return;
  }
  process.maps_read_in_drain = drains_;

  std::vector<HistoryRecord> records =
      DescribeProcess(pid, MappingChoice::kExecutable, parts.time_ns);
  const auto disagrees = [&](const HistoryRecord& record) {
    const auto* name = std::get_if<TaskName>(&record.what);
    return name != nullptr && name->tid == pid && !process.comm.empty() &&
           name->comm != process.comm;
  };
  const auto maps_address = [&](const HistoryRecord& record) {
    const auto* mapping = std::get_if<Mapping>(&record.what);
    return mapping != nullptr && address - mapping->start < mapping->length;
  };
  if (std::any_of(records.begin(), records.end(), disagrees) ||
      std::none_of(records.begin(), records.end(), maps_address)) {
    return;
  }
  for (HistoryRecord& record : records) {
    const auto* mapping = std::get_if<Mapping>(&record.what);
    if (mapping == nullptr) continue;
    const std::pair range(mapping->start, mapping->length);
    if (std::find(process.code.begin(), process.code.end(), range) != process.code.end()) continue;
    process.code.push_back(range);
    Send(std::move(record));
  }
}

}  // namespace kmem
