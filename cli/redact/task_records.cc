#include "kmem/cli/redact/task_records.h"

#include <algorithm>
#include <set>
#include <utility>

namespace kmem {

void TaskRecords::Note(const Batch& batch) {
  std::vector<TimeRange*> spans(batch.tasks.size());
  for (const Event& event : batch.events) {
    TimeRange*& span = spans[event.task];
    if (span == nullptr) {
      const Task& task = batch.tasks[event.task];
      const uint64_t key =
          uint64_t{static_cast<uint32_t>(task.pid)} << 32 | static_cast<uint32_t>(task.tid);
      span = &spans_.try_emplace(key, TimeRange{UINT64_MAX, 0}).first->second;
    }
    span->first_ns = std::min(span->first_ns, event.time_ns);
    span->last_ns = std::max(span->last_ns, event.time_ns);
  }
}

void TaskRecords::AppendTo(std::vector<HistoryRecord>& records, const History& history,
                           StandIns& stand_ins) const {
  std::set<std::pair<uint64_t, uint64_t>> changes;  // The time, and the task.
  for (const auto& [key, span] : spans_) {
    const auto pid = static_cast<int32_t>(key >> 32);
    const auto tid = static_cast<int32_t>(key);
    if (tid == kUnknownPid) continue;
    for (uint64_t at_ns = span.first_ns; at_ns <= span.last_ns && at_ns != UINT64_MAX;) {
      changes.emplace(at_ns, key);
      at_ns = std::min(history.NextCommChange(tid, at_ns), history.NextCgroupChange(pid, at_ns));
    }
  }
  // Only a fork from nobody makes a name or a cgroup unknown again, as after a gap.
  std::set<int32_t> named;
  std::set<int32_t> in_cgroup;
  for (const auto& [time_ns, key] : changes) {
    const auto pid = static_cast<int32_t>(key >> 32);
    const auto tid = static_cast<int32_t>(key);
    const std::optional<std::string_view> cgroup = history.Cgroup(pid, time_ns);
    const std::optional<std::string_view> comm = history.Comm(tid, time_ns);
    if (!cgroup && in_cgroup.erase(pid) != 0) {
      records.push_back({time_ns, TaskFork{pid, pid, kUnknownPid, kUnknownPid}});
      const std::optional<std::string_view> leader = history.Comm(pid, time_ns);
      if (leader && named.contains(pid)) {
        records.push_back({time_ns, TaskName{pid, pid, stand_ins.TaskOf(*leader)}});
      }
    }
    if (comm || cgroup) {
      records.push_back({time_ns, TaskName{pid, tid, comm ? stand_ins.TaskOf(*comm) : "", false,
                                           cgroup ? stand_ins.CgroupOf(*cgroup) : ""}});
      named.insert(tid);
      if (cgroup) in_cgroup.insert(pid);
    }
    if (!comm && named.erase(tid) != 0) {
      records.push_back({time_ns, TaskFork{pid, tid, pid, kUnknownPid}});
    }
  }
}

}  // namespace kmem
