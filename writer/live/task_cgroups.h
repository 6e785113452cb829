#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "kmem/format/history_record.h"
#include "kmem/writer/live/backend.h"

namespace kmem {

// Which cgroup each process is in, in the hierarchy that has the memory controller. Methods that
// return a path give that of the memory cgroup, which may lie above; an empty one is no news.
class TaskCgroups {
 public:
  // `scope` is the cgroup whose tasks Contains tells, if any.
  explicit TaskCgroups(std::optional<std::string> scope);

  std::string Read(int32_t pid);  // From /proc.
  // For a new process that does not begin in its parent's cgroup.
  std::string OnFork(const TaskFork& fork);
  std::string OnMove(const CgroupChange& move);
  void OnExit(const TaskExit& exit, uint64_t time_ns);

  bool IsOurs(const CgroupChange& change);  // Of this hierarchy.
  bool has_scope() const { return scope_.has_value(); }
  bool Contains(int32_t pid) const {
    const auto found = processes_.find(pid);
    return found != processes_.end() && found->second.cgroup->in_scope;
  }

 private:
  struct Cgroup {
    std::string path;
    std::string memory_path;
    bool in_scope = false;
  };
  struct Process {
    std::shared_ptr<const Cgroup> cgroup;
    uint32_t plain_forks = 0;  // By it and its ancestors, since one that chose another cgroup.
    bool places_children = false;
    uint64_t exit_ns = 0;
  };

  std::optional<std::string> ReadPath(int32_t pid) const;
  void FindHierarchy();
  std::shared_ptr<const Cgroup> Describe(std::string_view path);

  std::optional<std::string> scope_;
  uint64_t hierarchy_ = 0;  // 0 is that of version 2.
  std::string folder_;      // Where that is mounted, if it is.
  std::shared_ptr<const Cgroup> last_;
  boost::unordered_flat_map<int32_t, Process> processes_;
  std::deque<std::pair<uint64_t, int32_t>> exits_;
};

bool HasCgroups();  // The kernel was built with them.
// Whether no hierarchy is mounted, or it lacks that cgroup.
bool CgroupIsAbsent(const std::string& path);

}  // namespace kmem
