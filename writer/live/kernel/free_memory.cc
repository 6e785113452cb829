#include "kmem/writer/live/kernel/free_memory.h"

#include <algorithm>
#include <array>

#include "kmem/format/text.h"
#include "kmem/io/file.h"

namespace kmem {
namespace {

std::optional<uint64_t> NumberAfterKey(std::string_view text, std::string_view key) {
  LineReader lines(text);
  while (auto line = lines.Next()) {
    if (TakeWord(*line) == key) return ParseDecimal(TakeWord(*line));
  }
  return std::nullopt;
}

struct CgroupVersion {
  std::string_view controller;  // As /proc/self/cgroup names it.
  const char* mount;
  const char* limit;
  const char* usage;
  std::array<const char*, 2> reclaimable;  // Keys of memory.stat.
};

constexpr std::array<CgroupVersion, 2> kCgroupVersions = {{
    {"", "/sys/fs/cgroup", "/memory.max", "/memory.current", {"active_file", "inactive_file"}},
    {"memory",
     "/sys/fs/cgroup/memory",
     "/memory.limit_in_bytes",
     "/memory.usage_in_bytes",
     {"total_active_file", "total_inactive_file"}},
}};

std::optional<uint64_t> RoomInCgroup(const std::string& directory, const CgroupVersion& version) {
  const auto number = [&](const char* file) {
    return ParseDecimal(Trim(TryReadFile(directory + file).value_or("")));
  };
  const std::optional<uint64_t> limit = number(version.limit);
  if (!limit) return std::nullopt;
  uint64_t used = number(version.usage).value_or(0);
  const std::string statistics = TryReadFile(directory + "/memory.stat").value_or("");
  for (const char* key : version.reclaimable) {
    used -= std::min(used, NumberAfterKey(statistics, key).value_or(0));
  }
  return *limit - std::min(*limit, used);
}

}  // namespace

std::optional<uint64_t> AvailableKernelMemory(const std::string& root) {
  const std::string meminfo = TryReadFile(root + "/proc/meminfo").value_or("");
  if (!NumberAfterKey(meminfo, "MemFree:")) return std::nullopt;
  const auto kib = [&](std::string_view key) { return NumberAfterKey(meminfo, key).value_or(0); };
  const uint64_t reclaimable = kib("Active(file):") + kib("Inactive(file):") + kib("SReclaimable:");
  // Linux 3.14 added the kernel's own estimate.
  uint64_t available =
      NumberAfterKey(meminfo, "MemAvailable:").value_or(kib("MemFree:") + reclaimable);
  if (kib("HighTotal:") != 0) {
    // Buffers need low memory. The file does not say on which side the page cache lies, and the
    // kernel puts it in high memory while it can.
    const uint64_t high_used = kib("HighTotal:") - std::min(kib("HighTotal:"), kib("HighFree:"));
    const uint64_t cache = kib("Active(file):") + kib("Inactive(file):");
    available = std::min(available, kib("LowFree:") + reclaimable - std::min(cache, high_used));
  }
  // The dentries and inodes of tracefs, tmpfs and their like count as reclaimable, but are not.
  return (available - std::min(available, kib("SReclaimable:") / 2)) << 10;
}

std::optional<uint64_t> AvailableCgroupMemory(const std::string& root) {
  std::optional<uint64_t> least;
  const std::string memberships = TryReadFile(root + "/proc/self/cgroup").value_or("");
  LineReader lines(memberships);
  while (const auto line = lines.Next()) {
    const std::vector<std::string_view> parts = Split(*line, ':');
    for (const CgroupVersion& version : kCgroupVersions) {
      if (parts.size() < 3 || parts[1] != version.controller) continue;
      std::string_view path = line->substr(parts[0].size() + parts[1].size() + 2);
      // A container may see only its own part of the tree, as the top.
      for (;; path = path.substr(0, path.rfind('/'))) {
        const auto room = RoomInCgroup(root + version.mount + std::string(path), version);
        if (room) least = std::min(*room, least.value_or(UINT64_MAX));
        if (!path.starts_with('/')) break;
      }
    }
  }
  return least;
}

}  // namespace kmem
