#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "kmem/format/facts.h"

namespace kmem {

// When each cgroup was last removed. What was allocated in it before then is charged to a dead one.
class RemovedCgroups {
 public:
  void Add(const std::string& path, uint64_t time_ns);
  void AddTo(Snapshot& snapshot) const;  // The file `removed_cgroups`, if there are any.

 private:
  std::map<std::string, uint64_t> times_ns_;
};

}  // namespace kmem
