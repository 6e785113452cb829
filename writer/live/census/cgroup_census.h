#pragma once

#include "kmem/writer/live/census/snapshot_files.h"

namespace kmem {

struct MemoryHierarchy {
  bool v1 = false;
  std::string folder;  // Where it is mounted; empty if nowhere.
  std::string top;     // The cgroup that is mounted there; empty for the root.
};

MemoryHierarchy FindMemoryHierarchy(std::string_view mountinfo);

// Adds `cgroups`, `cgroup_v1` or `cgroup_v2`, and `dying_cgroups`.
void AddCgroupCensus(SnapshotFiles& files);

}  // namespace kmem
