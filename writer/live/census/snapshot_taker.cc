#include "kmem/writer/live/census/snapshot_taker.h"

#include "kmem/format/text.h"
#include "kmem/writer/live/census/cgroup_census.h"
#include "kmem/writer/live/census/dma_buffers.h"
#include "kmem/writer/live/census/page_census.h"
#include "kmem/writer/live/census/slab_folder.h"

namespace kmem {
namespace {

constexpr uint64_t kMostFramesOfSparingSnapshot = uint64_t{1} << 19;
constexpr uint64_t kMostFramesOfQuickSnapshot = uint64_t{1} << 24;

// The counters of a balance sheet come last and together, so that they are of one moment.
void AddCounters(SnapshotFiles& files, SnapshotDepth depth) {
  for (const char* name : {"iomem", "modules", "allocinfo", "pagetypeinfo", "buddyinfo", "slabinfo",
                           "vmallocinfo", "net/sockstat", "vmstat", "meminfo", "zoneinfo"}) {
    files.Copy(name, std::string("/proc/") + name);
  }
  if (depth == SnapshotDepth::kCheap) return;
  if (depth == SnapshotDepth::kSparing) return AddPageCensus(files, kMostFramesOfSparingSnapshot);
  AddPageCensus(files, depth == SnapshotDepth::kQuick ? kMostFramesOfQuickSnapshot : UINT64_MAX);
}

}  // namespace

Snapshot SnapshotTaker::Take(Snapshot::Phase phase, uint64_t time_ns, SnapshotDepth depth) {
  Snapshot snapshot{.phase = phase, .time_ns = time_ns};
  SnapshotFiles files(root_, snapshot);
  // To walk sysfs and the cgroups makes dentries and inodes. They must not come between the
  // counters of a recording's two ends, where they would pass for growth.
  const bool counters_first = phase == Snapshot::Phase::kEnd;
  if (counters_first) AddCounters(files, depth);
  SlabFolder slabs(files, depth != SnapshotDepth::kCheap);
  log_.AddNews(files);
  if (depth == SnapshotDepth::kCheap) {
    for (const char* name : {"kpageflags", "cgroup_v2", "dma_buffers", "page_owner_stacks"}) {
      files.Miss(name, "skipped", "events were being recorded");
    }
  } else {
    AddCgroupCensus(files);
    AddDmaBuffers(files);
    files.Copy("page_owner_stacks", "/sys/kernel/debug/page_owner_stacks/show_stacks");
  }
  if (!counters_first) AddCounters(files, depth);
  slabs.AddAliases(files);
  files.Finish();
  return snapshot;
}

std::optional<Notice> NoticeOfMissingFiles(const Snapshot& snapshot) {
  const std::string* missing = snapshot.Find("missing");
  if (missing == nullptr) return std::nullopt;
  std::string denied;
  std::string message;
  LineReader lines(*missing);
  while (auto line = lines.Next()) {
    const std::string_view name = TakeWord(*line);
    const std::string_view reason = TakeWord(*line);
    if (reason == "denied") denied.append(denied.empty() ? "" : ", ").append(name);
    if (reason == "failed" || reason == "skipped") {
      message.append("; ").append(name).append(" is incomplete: ").append(Trim(*line));
    }
  }
  if (!denied.empty()) {
    message += "; the snapshot may not read " + denied + "; take it as root, outside any container";
  }
  if (message.empty()) return std::nullopt;
  return Notice{"snapshot_incomplete", message.substr(2)};
}

}  // namespace kmem
