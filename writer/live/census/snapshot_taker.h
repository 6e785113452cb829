#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kmem/format/facts.h"
#include "kmem/writer/live/census/incident_log.h"

namespace kmem {

enum class SnapshotDepth {
  kCheap,    // While events are traced: nothing that walks all pages, cgroups or buffers.
  kSparing,  // Everything, but the pages of more than 2 GiB: each GiB takes 20 ms of CPU.
  kQuick,    // Everything, but the pages of a machine so large that they would take seconds.
  kWhole,
};

// Takes the snapshots of one recording or series. It stores what it may read, and why not the rest.
class SnapshotTaker {
 public:
  // `root` is where /proc, /sys and /dev are found.
  explicit SnapshotTaker(std::string root = "") : root_(std::move(root)) {}

  Snapshot Take(Snapshot::Phase phase, uint64_t time_ns, SnapshotDepth depth);
  // Whether the kernel has logged an incident since the last.
  bool HasIncident() { return log_.HasNews(); }

 private:
  std::string root_;
  IncidentLog log_;
};

// Names the files that were denied or failed, if any. What the kernel does not have is no news.
std::optional<Notice> NoticeOfMissingFiles(const Snapshot& snapshot);

}  // namespace kmem
