#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "kmem/writer/decode/event_parts.h"
#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/cgroup_events.h"
#include "kmem/writer/live/task_scope.h"

namespace kmem {

// A trace buffer tells only the thread of each event. This works out the rest of what perf's task
// records would say: processes and names from tracepoints, and mappings from /proc.
class TraceTasks {
 public:
  // A kernel may lack all but the first few.
  static constexpr size_t kNeededEvents = 4;
  static constexpr std::array<std::string_view, 8> kEvents = {
      "task:task_newtask",        "task:task_rename",   "sched:sched_process_exec",
      "sched:sched_process_exit", "module:module_load", kCgroupEvents[0],
      kCgroupEvents[1],           kCgroupEvents[2]};

  explicit TraceTasks(const RecordingPlan& plan);

  // For each of kEvents that is enabled.
  void AddSchema(const Schema& schema);

  // At the start, and after task events were lost.
  void ListRunningTasks();
  // Names for tasks that ended before the start, from the text of tracefs's saved_cmdlines.
  void RecallNames(std::string_view saved_cmdlines);

  // Records go to `receiver` until the next call.
  void BeginDrain(EventReceiver& receiver);
  // Takes note of an event of kEvents. False for any other.
  bool Follow(const Schema& schema, const EventParts& parts);
  // Sets the event's process, and sends the mappings that its user stack needs.
  void Identify(EventParts& parts);

 private:
  struct Thread {
    int32_t pid = kUnknownPid;
    std::string comm;  // Empty until it is renamed, or born of a thread whose name is known.
    uint64_t exit_ns = 0;
    // Of a process, in its first thread: the code that has been sent since its fork or exec.
    std::vector<std::pair<uint64_t, uint64_t>> code;
    uint64_t maps_read_in_drain = 0;
  };
  struct Exit {
    uint64_t time_ns;
    int32_t tid;
  };

  Thread& ThreadOf(int32_t tid);
  void Send(HistoryRecord record);
  void OnNewTask(const Schema& schema, const EventParts& parts);
  void OnRename(const Schema& schema, const EventParts& parts);
  void OnExec(const EventParts& parts);
  void OnExit(const EventParts& parts);
  void SendNewMappings(const EventParts& parts);

  std::array<std::optional<SchemaId>, kEvents.size()> schemas_;
  std::optional<int32_t> awaited_command_;
  TaskScope scope_;  // Only to spare the reading of other tasks' maps.
  std::unordered_map<int32_t, Thread> threads_;
  std::deque<Exit> exits_;
  std::vector<HistoryRecord> recalled_;
  EventReceiver* receiver_ = nullptr;
  uint64_t drains_ = 0;
};

}  // namespace kmem
