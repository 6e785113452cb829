#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

namespace kmem {

// A thread has this name from now on. After an exec its process also has no mappings.
struct TaskName {
  int32_t pid = 0;
  int32_t tid = 0;
  std::string comm;
  bool exec = false;
  std::string cgroup;  // Unless empty, its process is in this memory cgroup from now on.

  bool operator==(const TaskName&) const = default;
};

// A new thread with its parent's name. A new process also has a copy of its parent's mappings.
struct TaskFork {
  int32_t pid = 0;
  int32_t tid = 0;
  int32_t parent_pid = 0;
  int32_t parent_tid = 0;

  bool operator==(const TaskFork&) const = default;
};

struct TaskExit {
  int32_t pid = 0;
  int32_t tid = 0;

  bool operator==(const TaskExit&) const = default;
};

// A range of a process's addresses. It replaces whatever was mapped there.
struct Mapping {
  int32_t pid = 0;
  uint64_t start = 0;
  uint64_t length = 0;
  uint64_t file_offset = 0;
  uint32_t protection = 0;  // 1 read, 2 write, 4 execute.
  std::string path;         // Or "[heap]", "[stack]", "[vdso]", "//anon".
  std::string object_id;    // ObjectInfo::id of the file; empty if unknown.
  uint64_t device = 0;      // major << 32 | minor. With the inode, 0 if unknown.
  uint64_t inode = 0;

  bool operator==(const Mapping&) const = default;
};

// It replaces any loaded module that it overlaps, or that has its name.
struct ModuleLoad {
  std::string name;  // As kallsyms spells it: "nls_ascii".
  uint64_t address = 0;
  uint64_t size = 0;
  std::string path;       // Empty if unknown.
  std::string object_id;  // Empty if unknown.

  bool operator==(const ModuleLoad&) const = default;
};

struct ModuleUnload {
  std::string name;

  bool operator==(const ModuleUnload&) const = default;
};

// Events were lost on a CPU shortly before the record's time.
struct Loss {
  uint32_t cpu = 0;               // Or kUnknownCpu.
  std::optional<uint64_t> count;  // Empty if the kernel did not say.

  bool operator==(const Loss&) const = default;
};

// What came before no longer holds. The records that follow with the same time restate every
// task, mapping and module.
struct Checkpoint {
  bool operator==(const Checkpoint&) const = default;
};

// Records are missing from here, so what came before may no longer hold.
struct Gap {
  bool operator==(const Gap&) const = default;
};

// Something other than an event that a report needs. Time 0 means "before the recording".
struct HistoryRecord {
  uint64_t time_ns = 0;
  std::variant<TaskName, TaskFork, TaskExit, Mapping, ModuleLoad, ModuleUnload, Loss, Checkpoint,
               Gap>
      what;

  bool operator==(const HistoryRecord&) const = default;
};

}  // namespace kmem
