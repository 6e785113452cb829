#include "kmem/writer/live/kernel/cpu_watch.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/socket.h>

#include <array>

#include "kmem/format/text.h"
#include "kmem/io/file.h"
#include "kmem/writer/live/kernel/target_facts.h"

namespace kmem {

CpuWatch::CpuWatch(std::string root)
    : root_(std::move(root)),
      online_(open((root_ + "/sys/devices/system/cpu/online").c_str(), O_RDONLY | O_CLOEXEC)),
      softirqs_at_start_(CountSoftirqs()) {}

std::vector<uint32_t> CpuWatch::Online() const {
  std::array<char, 4096> text{};
  const ssize_t count = online_ ? pread(online_.get(), text.data(), text.size(), 0) : 0;
  if (count > 0) {
    if (auto cpus = ParseCpuList(Trim({text.data(), static_cast<size_t>(count)}))) return *cpus;
  }
  return ReadOnlineCpus(root_);
}

std::vector<uint32_t> CpuWatch::HaveRun() const {
  std::vector<uint32_t> cpus;
  for (const auto& [cpu, count] : CountSoftirqs()) {
    const auto before = softirqs_at_start_.find(cpu);
    if (before != softirqs_at_start_.end() && before->second != count) cpus.push_back(cpu);
  }
  return cpus;
}

std::vector<uint32_t> CpuWatch::HaveRunSinceBoot() const {
  std::vector<uint32_t> cpus;
  for (const auto& [cpu, count] : softirqs_at_start_) {
    if (count != 0) cpus.push_back(cpu);
  }
  return cpus;
}

// Unlike /proc/stat and /proc/interrupts, this file has a column for each possible CPU.
std::map<uint32_t, uint64_t> CpuWatch::CountSoftirqs() const {
  const std::string text = TryReadFile(root_ + "/proc/softirqs").value_or("");
  LineReader lines(text);
  std::vector<uint32_t> columns;
  std::string_view heading = lines.Next().value_or("");
  for (auto word = TakeWord(heading); word.starts_with("CPU"); word = TakeWord(heading)) {
    columns.push_back(static_cast<uint32_t>(ParseDecimal(word.substr(3)).value_or(0)));
  }
  std::map<uint32_t, uint64_t> counts;
  while (auto line = lines.Next()) {
    TakeWord(*line);
    for (const uint32_t cpu : columns) counts[cpu] += ParseDecimal(TakeWord(*line)).value_or(0);
  }
  return counts;
}

CpuAnnouncements::CpuAnnouncements()
    : socket_(
          socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_KOBJECT_UEVENT)) {
  const sockaddr_nl from_kernel{.nl_family = AF_NETLINK, .nl_groups = 1};
  if (socket_ &&
      bind(fd(), reinterpret_cast<const sockaddr*>(&from_kernel), sizeof from_kernel) != 0) {
    socket_ = UniqueFd();
  }
}

bool CpuAnnouncements::Take() const {
  bool announced = false;
  std::array<char, 64> start{};  // "offline@/devices/system/cpu/cpu1"
  for (ssize_t count = 0; (count = recv(fd(), start.data(), start.size(), 0)) > 0;) {
    announced |= std::string_view(start.data(), static_cast<size_t>(count))
                     .find("line@/devices/system/cpu/") != std::string_view::npos;
  }
  return announced;
}

}  // namespace kmem
