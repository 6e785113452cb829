#include "kmem/reader/late_snapshots.h"

#include <algorithm>

#include "kmem/format/text.h"

namespace kmem {

std::optional<Notice> LateSnapshots(Capture& capture) {
  constexpr const char* kKind = "late_snapshots";
  for (const Notice& notice : capture.notices()) {
    if (notice.kind == kKind) return notice;
  }
  constexpr uint64_t kHarmlessNs = 1'000'000'000;
  const Recording& recording = capture.facts().recording;
  if (!recording.segment || !recording.start_ns || !recording.end_ns) return std::nullopt;
  uint64_t start_ns = UINT64_MAX;
  uint64_t end_ns = 0;
  for (const Snapshot& snapshot : capture.OuterSnapshots()) {
    start_ns = std::min(start_ns, snapshot.time_ns);
    end_ns = std::max(end_ns, snapshot.time_ns);
  }
  if (start_ns > end_ns) return std::nullopt;
  const auto excess = [](uint64_t a, uint64_t b) { return a - std::min(a, b); };
  const uint64_t lag_ns =
      std::max(excess(start_ns, *recording.start_ns), excess(end_ns, *recording.end_ns));
  if (lag_ns <= kHarmlessNs + excess(*recording.end_ns, *recording.start_ns) / 10) {
    return std::nullopt;
  }
  return Notice{kKind, "the recorder copied /proc " + FormatDuration(lag_ns) +
                           " after these events, so growth there is unknown; give more segments, "
                           "or record with a larger --rotate"};
}

}  // namespace kmem
