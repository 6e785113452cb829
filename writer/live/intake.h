#pragma once

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "kmem/writer/collector.h"
#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/backlog.h"
#include "kmem/writer/live/kernel/module_watcher.h"
#include "kmem/writer/live/kernel/proc_scan.h"
#include "kmem/writer/live/module_timeline.h"
#include "kmem/writer/live/task_cgroups.h"
#include "kmem/writer/live/task_scope.h"

namespace kmem {

// Takes what a backend drains, keeps what is in scope, makes other tasks anonymous, adds what only
// /proc knows, and passes it all to the backlog in batches. It lives on the draining thread.
class Intake : public EventReceiver, private Sink {
 public:
  // All must outlive it. `mapped` may be empty, and `layout` null.
  Intake(const Backend& backend, const RecordingPlan& plan, TaskScope scope, TaskCgroups cgroups,
         const PageLayout* layout, const std::function<void(const Mapping&)>& mapped,
         Backlog& backlog);

  Collector::Likeness OnEvent(const Schema& schema, const NewEvent& event) override;
  bool OnEventLike(const Schema& schema, const Collector::Likeness& likeness, uint64_t time_ns,
                   uint32_t cpu, const Task& task, uint64_t address) override;
  void OnRecord(HistoryRecord record) override;
  void OnModuleLoad(uint64_t time_ns, std::string_view name) override;
  void OnCgroupChange(const CgroupChange& change) override;
  void OnNotice(const Notice& notice) override;
  void OnReopened() override { reopened_ = true; }

  // The tasks, mappings and modules from before the recording.
  void DescribePresent();
  // Whether task records were lost since /proc was last read.
  bool has_gap() const { return has_gap_; }
  // Whether the backend has reopened its events since the last call.
  bool TakeReopened() { return std::exchange(reopened_, false); }
  // Reads /proc again, as a checkpoint. The backend must have been drained up to `time_ns`.
  void Restate(uint64_t time_ns);

  // The backend has handed over everything up to `time_ns`.
  void Advance(uint64_t time_ns) { latest_ns_ = time_ns; }
  void LookAtModules(std::string_view announced = {});
  // Sends all that has gathered, and then a tick.
  void Tick(uint64_t elapsed_ns, bool in_grace);

  // When the command, or a process of --pid, last exited, or 0.
  uint64_t last_exit_ns() const { return last_exit_ns_; }

 private:
  void AddHistory(std::span<const HistoryRecord> records) override;
  void AddEvents(const Batch& batch) override;

  enum class Standing { kInScope, kOther, kUnwanted };

  Standing StandingOf(const Schema& schema, const Task& task) const;
  void CountEvent(Standing standing);
  bool IsLostChild(const Schema& schema, int32_t pid) const;
  void Keep(HistoryRecord record);
  void NoteBirth(const TaskFork& fork, uint64_t time_ns);
  void DescribeTasks(uint64_t time_ns);
  void Send(const Batch* batch);

  const Backend& backend_;
  TaskScope scope_;
  TaskCgroups cgroups_;
  std::string command_cgroup_;  // Until its exec.
  std::optional<Sampling> sampling_;
  const PageLayout* layout_;
  MappingChoice mappings_;
  std::vector<bool> keeps_others_;  // By schema id.
  const std::function<void(const Mapping&)>& mapped_;
  Backlog& backlog_;
  Collector collector_;
  Delivery delivery_;
  RecordProgress progress_;

  ModuleWatcher modules_;
  ModuleTimeline timeline_;
  uint64_t latest_ns_ = 0;
  uint64_t last_exit_ns_ = 0;
  bool has_gap_ = false;
  bool reopened_ = false;
  std::vector<Notice> noticed_;
};

}  // namespace kmem
