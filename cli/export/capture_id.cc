#include "kmem/cli/export/capture_id.h"

#include <fmt/core.h>

#include "kmem/analysis/census/account_history.h"

namespace kmem {
namespace {

// Ids are stored in people's tables, so this must not change, as the hash of our hash maps may.
class CaptureDigest {
 public:
  void Add(uint64_t word) {
    state_ = (state_ ^ word) * 0xbf58476d1ce4e5b9 + 1;
    state_ ^= state_ >> 31;
  }
  void Add(std::string_view text) {
    Add(text.size());
    for (const unsigned char byte : text) Add(byte);
  }
  std::string Text() const { return fmt::format("{:016x}", state_); }

 private:
  uint64_t state_ = 0;
};

}  // namespace

bool HasMadeUpEvents(const Capture& capture) {
  return capture.facts().recording.source == "stacks";
}

std::string CaptureId(Capture& capture) {
  CaptureDigest digest;
  digest.Add(capture.facts().target.hostname.value_or(""));
  digest.Add(capture.facts().target.boot_id.value_or(""));
  const std::optional<std::string>& recording = capture.facts().recording.id;
  if (recording && !HasMadeUpEvents(capture)) {
    // Segments share the recording's id, but the ids of origins and tasks hold for one export.
    const TimeRange span = capture.time_span().value_or(TimeRange());
    digest.Add(*recording);
    digest.Add(span.first_ns);
    digest.Add(span.last_ns);
    return digest.Text();
  }
  bool has_events = false;
  capture.ForEachBatch([&](const Batch& batch, const Batch* /*next*/) {
    has_events = true;
    for (const Event& event : batch.events) {
      digest.Add(event.time_ns);
      digest.Add(event.address);
      digest.Add(event.cpu);
    }
  });
  if (has_events && !HasMadeUpEvents(capture)) return digest.Text();
  std::vector<Notice> unused;
  const auto add_snapshot = [&](const Snapshot& snapshot) {
    digest.Add(snapshot.time_ns);
    for (const auto& file : snapshot.files) digest.Add(file.second);
  };
  ForEachAccountSnapshot(capture, add_snapshot, unused);
  return digest.Text();
}

}  // namespace kmem
