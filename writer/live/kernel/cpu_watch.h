#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "kmem/io/unique_fd.h"

namespace kmem {

// Follows CPU hotplug. `root` is where /proc and /sys are found.
class CpuWatch {
 public:
  explicit CpuWatch(std::string root = "");

  // Sorted. Where sysfs is mounted, asking makes the kernel allocate nothing.
  std::vector<uint32_t> Online() const;
  // Those that have run since this was made, however briefly, and whether or not they still do.
  std::vector<uint32_t> HaveRun() const;
  std::vector<uint32_t> HaveRunSinceBoot() const;

 private:
  std::map<uint32_t, uint64_t> CountSoftirqs() const;

  std::string root_;
  UniqueFd online_;
  std::map<uint32_t, uint64_t> softirqs_at_start_;
};

// The kernel's announcements of CPUs that a user takes offline or brings online. They only save
// time: a suspend makes none, and a container may get none.
class CpuAnnouncements {
 public:
  CpuAnnouncements();

  int fd() const { return socket_.get(); }  // For poll; negative if there will be none.
  // Whether one has come since the last call.
  bool Take() const;

 private:
  UniqueFd socket_;
};

}  // namespace kmem
