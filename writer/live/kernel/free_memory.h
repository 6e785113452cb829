#pragma once

#include <cstdint>
#include <optional>
#include <string>

// How much can be taken before the OOM killer comes. `root` is where /proc and /sys are found.
namespace kmem {

// Of the whole machine, and of the kind that the kernel takes its buffers from. Empty if unknown.
std::optional<uint64_t> AvailableKernelMemory(const std::string& root = "");

// Under the tightest limit of this process's memory cgroup and those above. Empty without one.
std::optional<uint64_t> AvailableCgroupMemory(const std::string& root = "");

}  // namespace kmem
