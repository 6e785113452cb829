#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kmem/writer/live/earlier_segments.h"
#include "kmem/writer/live/recorder.h"
#include "kmem/writer/live/segment_keeper.h"
#include "kmem/writer/objects/archiving_sink.h"

namespace kmem {

struct OutputOptions {
  std::string path = "capture.kmem";  // "-" for standard output.
  ObjectPolicy objects = ObjectPolicy::kDefault;
  std::optional<uint64_t> rotate_bytes;
  std::optional<uint64_t> keep;    // Segments, the one being written included.
  uint64_t keep_of_incidents = 6;  // Further segments, around OOM kills and failed allocations.
  std::optional<uint64_t> keep_earlier;  // Recordings that were moved out of the way.
  bool sampled = false;
};

// Where a recording goes: one capture or a row of segments, with the binaries, kept on the disk.
class RecordingOutput {
 public:
  // What has been written, in segments that were since removed too.
  struct Saved {
    uint64_t events = 0;
    uint64_t bytes = 0;
    uint64_t segments = 0;
    uint64_t segments_kept = 0;
  };

  // Creates the first file.
  explicit RecordingOutput(OutputOptions options);
  ~RecordingOutput();

  // For Recorder::Run.
  Sink& sink() { return archive_; }
  RecordHooks Hooks();

  // The first call, after the description, waits until all is on the disk. Later ones only see to
  // it, and throw Error if an earlier attempt failed.
  void Sync();
  void Finish();

  Saved saved() const;
  // Of the files, for the user alone: they are no part of the capture.
  const std::vector<Notice>& warnings() const { return warnings_; }
  // Of the binaries.
  std::vector<Notice> notices() const { return archive_.notices(); }

 private:
  class Segment;

  std::string PathOf(uint64_t segment) const;
  std::vector<HistoryRecord> NextSegment();
  bool Work();
  void WarnIfSegmentsAreSmall();

  OutputOptions options_;
  std::optional<EarlierSegments> earlier_segments_;  // Outlives ours, to see if any is left.
  Saved earlier_;
  std::unique_ptr<Segment> segment_;
  std::unique_ptr<Segment>
      previous_;  // Until the next rotation, so that nobody waits for its sync.
  ArchivingSink archive_;
  bool synced_ = false;
  SegmentKeeper keeper_;
  uint64_t description_bytes_ = 0;
  uint64_t object_bytes_ = 0;  // In this segment.
  bool warned_of_size_ = false;
  std::vector<Notice> warnings_;
};

}  // namespace kmem
