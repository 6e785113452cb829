#include "kmem/writer/live/kernel/kprobe_group.h"

#include <fmt/core.h>
#include <sys/file.h>

#include <cerrno>

#include "kmem/format/text.h"
#include "kmem/io/clock.h"

namespace kmem {
namespace {

constexpr std::string_view kKprobeGroupPrefix = "kmem_probes_";
constexpr const char* kKprobeList = "kprobe_events";

// Empty if another holds a lock that excludes it for all of the tries.
UniqueFd LockKprobeList(const Tracefs& top, int kind, int tries) {
  UniqueFd list(openat(top.fd(), kKprobeList, O_RDONLY | O_CLOEXEC));
  while (list && flock(list.get(), kind | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK || --tries == 0) return {};
    usleep(10'000);
  }
  return list;
}

}  // namespace

// Pids repeat across namespaces, and the kernel would add our probes to another's events.
KprobeGroup::KprobeGroup(Tracefs top)
    : top_(std::move(top)),
      id_(fmt::format("{}_{:x}", getpid(), ClockNs() & 0xffffffff)),
      system_(std::string(kKprobeGroupPrefix) + id_) {
  constexpr int kTries = 300;  // A stopped process must not hold us up for ever.
  lock_ = LockKprobeList(top_, LOCK_SH, kTries);
}

KprobeGroup::~KprobeGroup() {
  while (!events_.empty()) RemoveLast();
}

std::optional<std::string> KprobeGroup::Add(bool at_return, std::string_view definition) {
  // kprobe_profile shows no system, so the name too must be ours alone.
  std::string name = fmt::format("p{}_{}", events_.size(), id_);
  const auto add = [&](std::string_view kind) {
    return top_.TryAppend(kKprobeList,
                          fmt::format("{}:{}/{} {}\n", kind, system_, name, definition));
  };
  // The number says how many calls may be under way at once, and needs Linux 4.12.
  const bool added = at_return ? add("r256") || (errno == EINVAL && add("r")) : add("p");
  if (!added) return std::nullopt;
  events_.push_back(name);
  return name;
}

void KprobeGroup::RemoveLast() {
  top_.TryAppend(kKprobeList, fmt::format("-:{}/{}\n", system_, events_.back()));
  events_.pop_back();
}

std::map<std::string, KprobeGroup::Counts> KprobeGroup::ReadCounts() const {
  std::map<std::string, Counts> counts;
  const std::string profile = top_.TryRead("kprobe_profile").value_or("");
  LineReader lines(profile);
  while (auto line = lines.Next()) {
    const std::string_view name = TakeWord(*line);
    const auto next = [&] { return ParseDecimal(TakeWord(*line)).value_or(0); };
    if (name.ends_with(id_)) counts[std::string(name)] = {next(), next()};
  }
  return counts;
}

void KprobeGroup::Sweep(const Tracefs& top) {
  const UniqueFd lock = LockKprobeList(top, LOCK_EX, 1);
  const std::string kprobes = lock ? top.TryRead(kKprobeList).value_or("") : "";
  LineReader lines(kprobes);
  while (auto line = lines.Next()) {
    std::string_view probe = TakeWord(*line);  // "p:GROUP/NAME"
    probe.remove_prefix(probe.find(':') + 1);
    if (probe.starts_with(kKprobeGroupPrefix)) {
      top.TryAppend(kKprobeList, fmt::format("-:{}\n", probe));
    }
  }
}

}  // namespace kmem
