#include "kmem/writer/live/task_scope.h"

#include <algorithm>
#include <utility>

#include "kmem/writer/live/kernel/proc_scan.h"

namespace kmem {

TaskScope::TaskScope(const std::vector<int32_t>& pids, std::optional<int32_t> command)
    : everything_(pids.empty() && !command), awaited_(command), roots_(pids) {
  if (command) roots_.push_back(*command);
  for (const int32_t pid : pids) Set(pid, true);
}

bool TaskScope::IsRoot(int32_t pid) const {
  return std::find(roots_.begin(), roots_.end(), pid) != roots_.end();
}

void TaskScope::Set(int32_t pid, bool member) {
  if (pid <= 0 || Contains(pid) == member) return;
  const auto index = static_cast<size_t>(pid);
  if (index >= members_.size()) members_.resize(index + 1);
  members_[index] = member;
}

bool TaskScope::Admit(const HistoryRecord& record) {
  if (everything_) return true;
  if (const auto* fork = std::get_if<TaskFork>(&record.what)) {
    if (fork->pid != fork->parent_pid) Set(fork->pid, Contains(fork->parent_pid));
    return Contains(fork->pid);
  }
  if (const auto* name = std::get_if<TaskName>(&record.what)) {
    if (name->exec && name->pid == awaited_) Set(*std::exchange(awaited_, std::nullopt), true);
    return Contains(name->pid);
  }
  if (const auto* exit = std::get_if<TaskExit>(&record.what)) return Contains(exit->pid);
  if (const auto* mapping = std::get_if<Mapping>(&record.what)) return Contains(mapping->pid);
  return true;
}

void TaskScope::AdoptDescendants() {
  if (everything_) return;
  if (awaited_) Set(*std::exchange(awaited_, std::nullopt), true);  // Its exec may be among them.
  std::vector<std::pair<int32_t, int32_t>> strangers;
  for (const int32_t pid : ListProcesses()) {
    if (!Contains(pid)) strangers.emplace_back(pid, ParentOfProcess(pid).value_or(0));
  }
  for (bool grew = true; grew;) {
    grew = false;
    for (const auto& [pid, parent] : strangers) {
      if (Contains(pid) || !Contains(parent)) continue;
      Set(pid, true);
      grew = true;
    }
  }
}

}  // namespace kmem
