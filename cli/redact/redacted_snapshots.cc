#include "kmem/cli/redact/redacted_snapshots.h"

#include <algorithm>

#include "kmem/cli/redact/allow_list.h"
#include "kmem/cli/redact/snapshot_files.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// Of several segments, reports take these two ends alone for the recording's.
bool IsOuterSnapshot(Capture& capture, const Snapshot& snapshot) {
  const std::vector<Snapshot>& outer = capture.OuterSnapshots();
  return std::any_of(outer.begin(), outer.end(), [&](const Snapshot& one) {
    return one.phase == snapshot.phase && one.time_ns == snapshot.time_ns;
  });
}

std::string CgroupsRemovedBy(std::string_view text, uint64_t last_ns) {
  std::string kept;
  for (const std::string_view line : Split(text, '\n')) {
    std::string_view rest = line;
    const std::optional<uint64_t> time_ns = ParseDecimal(TakeWord(rest));
    if (time_ns && *time_ns <= last_ns) kept.append(line).append("\n");
  }
  return kept;
}

void TellOfDroppedFile(const std::string& name, Tally& tally) {
  if (name == "kernel_log") {
    tally.Removed("the kernel log, which `kmem-report oom` reads");
  } else if (IsAllowed(name, "iomem modules")) {
    tally.Removed("/proc/" + name);
  } else {
    tally.Removed("the files of snapshots that are not known to be safe");
  }
}

}  // namespace

void SendRedactedSnapshots(Capture& capture, TimeRange range, StandIns& stand_ins, CodeMap& code,
                           Tally& tally, Sink& sink) {
  capture.OuterSnapshots();  // Not while the others are being read.
  uint64_t series_ns = 0;
  capture.ForEachSnapshot([&](const Snapshot& old) {
    const bool outer = IsOuterSnapshot(capture, old);
    const bool in_range = range.Contains(old.time_ns);
    if (!in_range) tally.Removed("the counters of snapshots outside --time");
    if (!in_range && !outer) return;
    Snapshot snapshot{outer ? old.phase : Snapshot::Phase::kSeries, old.time_ns};
    if (!outer) snapshot.time_ns = series_ns = std::max(series_ns, old.time_ns);
    for (const auto& [name, text] : old.files) {
      if (!in_range && !IsAllowed(name, "slab_aliases slab_reclaimable removed_cgroups")) continue;
      std::optional<std::string> kept =
          name == "removed_cgroups"
              ? RedactSnapshotFile(name, CgroupsRemovedBy(text, range.last_ns), stand_ins, code)
              : RedactSnapshotFile(name, text, stand_ins, code);
      if (!kept) {
        TellOfDroppedFile(name, tally);
        continue;
      }
      if (name == "vmallocinfo") tally.Removed("the addresses in /proc/vmallocinfo");
      snapshot.files.emplace_back(name, std::move(*kept));
    }
    if (snapshot.files.empty()) return;
    tally.Remains("the counters of snapshots, and the names of caches");
    sink.AddSnapshot(snapshot);
  });
}

}  // namespace kmem
