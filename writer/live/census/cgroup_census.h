#pragma once

#include "kmem/writer/live/census/snapshot_files.h"

namespace kmem {

// Adds `cgroups`, `cgroup_v1` or `cgroup_v2`, and `dying_cgroups`.
void AddCgroupCensus(SnapshotFiles& files);

}  // namespace kmem
