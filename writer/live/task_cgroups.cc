#include "kmem/writer/live/task_cgroups.h"

#include <fmt/core.h>
#include <unistd.h>

#include "kmem/format/text.h"
#include "kmem/io/file.h"
#include "kmem/writer/live/census/cgroup_census.h"

namespace kmem {
namespace {

struct CgroupLine {
  uint64_t hierarchy = 0;
  std::string_view path = "/";  // No line shows version 2 until it has been mounted.
};

// Lines are "NUMBER:CONTROLLER,...:PATH".
CgroupLine FindMemoryCgroupLine(std::string_view text) {
  CgroupLine found;
  for (const std::string_view line : Split(text, '\n')) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (first == std::string_view::npos || second == std::string_view::npos) continue;
    const CgroupLine one{ParseDecimal(line.substr(0, first)).value_or(0), line.substr(second + 1)};
    const std::string controllers = fmt::format(",{},", line.substr(first + 1, second - first - 1));
    if (controllers.find(",memory,") != std::string::npos) return one;
    if (one.hierarchy == 0) found = one;
  }
  return found;
}

MemoryHierarchy MountedMemoryHierarchy() {
  return FindMemoryHierarchy(TryReadFile("/proc/self/mountinfo").value_or(""));
}

bool CgroupFileExists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

}  // namespace

bool HasCgroups() { return CgroupFileExists("/proc/self/cgroup"); }

bool CgroupIsAbsent(const std::string& path) {
  const MemoryHierarchy mounted = MountedMemoryHierarchy();
  return mounted.folder.empty() ||
         (mounted.top.empty() && !CgroupFileExists(mounted.folder + path));
}

TaskCgroups::TaskCgroups(std::optional<std::string> scope) : scope_(std::move(scope)) {
  FindHierarchy();
}

void TaskCgroups::FindHierarchy() {
  const std::string own = TryReadFile("/proc/self/cgroup").value_or("");
  hierarchy_ = FindMemoryCgroupLine(own).hierarchy;
  const MemoryHierarchy mounted = MountedMemoryHierarchy();
  folder_ = mounted.top.empty() ? mounted.folder : "";
}

// The recorded command may be the one that mounts it.
bool TaskCgroups::IsOurs(const CgroupChange& change) {
  if (folder_.empty() || (hierarchy_ == 0 && change.hierarchy != 0)) FindHierarchy();
  return change.hierarchy == hierarchy_;
}

std::optional<std::string> TaskCgroups::ReadPath(int32_t pid) const {
  const std::optional<std::string> text = TryReadFile(fmt::format("/proc/{}/cgroup", pid));
  if (!text) return std::nullopt;
  std::string_view path = FindMemoryCgroupLine(*text).path;
  constexpr std::string_view kDeleted = " (deleted)";
  if (path.ends_with(kDeleted)) path.remove_suffix(kDeleted.size());
  return std::string(path);
}

// In version 2, a cgroup whose parent does not hand the controller down is charged with that.
std::shared_ptr<const TaskCgroups::Cgroup> TaskCgroups::Describe(std::string_view path) {
  Cgroup cgroup{std::string(path), std::string(path)};
  cgroup.in_scope =
      scope_ && (*scope_ == "/" || path == *scope_ || path.starts_with(*scope_ + "/"));
  std::string& memory = cgroup.memory_path;
  while (hierarchy_ == 0 && !folder_.empty() && memory.size() > 1) {
    const std::string parent = memory.substr(0, memory.rfind('/'));
    const auto handed = TryReadFile(folder_ + parent + "/cgroup.subtree_control");
    if (!handed || handed->find("memory") != std::string::npos) break;
    memory = parent.empty() ? "/" : parent;
  }
  if (!last_ || last_->path != cgroup.path || last_->memory_path != memory) {
    last_ = std::make_shared<const Cgroup>(std::move(cgroup));
  }
  return last_;
}

std::string TaskCgroups::Read(int32_t pid) {
  const std::optional<std::string> path = ReadPath(pid);
  if (!path) return {};
  return (processes_[pid].cgroup = Describe(*path))->memory_path;
}

// No tracepoint tells of CLONE_INTO_CGROUP, which only managers of services and containers use. To
// ask /proc about every child would cost more than its events, so others soon earn trust.
std::string TaskCgroups::OnFork(const TaskFork& fork) {
  constexpr uint32_t kForksForTrust = 32;
  if (fork.pid != fork.tid) return {};
  const auto found = processes_.find(fork.parent_pid);
  if (found == processes_.end()) {
    processes_.erase(fork.pid);
    return {};
  }
  Process& parent = found->second;
  Process child{parent.cgroup, parent.plain_forks};
  const bool asks =
      !folder_.empty() && hierarchy_ == 0 &&
      (fork.parent_pid == 1 || parent.places_children || parent.plain_forks++ < kForksForTrust);
  const std::optional<std::string> path = asks ? ReadPath(fork.pid) : std::nullopt;
  // The parent may have moved since, and taken a later child along.
  const bool is_placed = path && *path != child.cgroup->path && ReadPath(fork.parent_pid) != path;
  if (is_placed) {
    parent.places_children = true;
    child = {Describe(*path)};
  }
  processes_[fork.pid] = child;
  return is_placed ? child.cgroup->memory_path : "";
}

std::string TaskCgroups::OnMove(const CgroupChange& move) {
  return (processes_[move.pid] = {Describe(move.path)}).cgroup->memory_path;
}

// A process goes on freeing for a moment.
void TaskCgroups::OnExit(const TaskExit& exit, uint64_t time_ns) {
  constexpr uint64_t kLingersNs = 1'000'000'000;
  const auto found = processes_.find(exit.pid);
  if (exit.pid != exit.tid || found == processes_.end()) return;
  found->second.exit_ns = time_ns;
  exits_.emplace_back(time_ns, exit.pid);
  for (; exits_.front().first + kLingersNs < time_ns; exits_.pop_front()) {
    const auto [exit_ns, pid] = exits_.front();
    const auto old = processes_.find(pid);
    if (old != processes_.end() && old->second.exit_ns == exit_ns) processes_.erase(old);
  }
}

}  // namespace kmem
