#include "kmem/writer/live/recording_output.h"

#include <fmt/core.h>

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "kmem/format/text.h"
#include "kmem/io/output_file.h"
#include "kmem/writer/capture_writer.h"

namespace kmem {

// A capture file, with a thread that syncs it: a slow disk may take seconds over that.
class RecordingOutput::Segment {
 public:
  Segment(const std::string& path, bool sampled)
      : file_(path, OutputFile::Appear::kAtOnce),
        writer_(std::make_unique<CaptureWriter>(file_.fd(), file_.name(),
                                                CaptureWriter::Effort::kRecording, sampled)),
        syncer_([this] { SyncWhenAsked(); }) {}
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;

  ~Segment() {
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
    }
    changed_.notify_one();
    syncer_.join();
  }

  const OutputFile& file() const { return file_; }
  CaptureWriter& writer() { return *writer_; }
  void DropWriter() { writer_.reset(); }  // It has megabytes, and the sync needs none of them.

  void SyncSoon() {
    const std::lock_guard lock(mutex_);
    if (failure_) std::rethrow_exception(failure_);
    asked_ = true;
    changed_.notify_one();
  }

 private:
  void SyncWhenAsked() {
    std::unique_lock lock(mutex_);
    while (!failure_) {
      changed_.wait(lock, [&] { return asked_ || closing_; });
      if (!std::exchange(asked_, false)) return;
      lock.unlock();
      std::exception_ptr failure;
      try {
        file_.Sync();
      } catch (const Error&) {
        failure = std::current_exception();
      }
      lock.lock();
      failure_ = failure;
    }
  }

  OutputFile file_;
  std::unique_ptr<CaptureWriter> writer_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool asked_ = false;
  bool closing_ = false;
  std::exception_ptr failure_;
  std::thread syncer_;
};

RecordingOutput::RecordingOutput(OutputOptions options)
    : options_(std::move(options)),
      earlier_segments_(options_.rotate_bytes ? std::make_optional<EarlierSegments>(options_.path)
                                              : std::nullopt),
      segment_(std::make_unique<Segment>(PathOf(0), options_.sampled)),
      archive_(segment_->writer(), {.policy = options_.objects}),
      keeper_(options_.keep.value_or(UINT64_MAX), options_.keep_of_incidents) {
  if (earlier_segments_) ClaimSegment(segment_->file().fd());
}

RecordingOutput::~RecordingOutput() = default;

std::string RecordingOutput::PathOf(uint64_t segment) const {
  if (!options_.rotate_bytes) return options_.path;
  return SegmentPath(options_.path, fmt::format("{:04}", segment));
}

RecordHooks RecordingOutput::Hooks() {
  RecordHooks hooks;
  hooks.mapped = [this](const Mapping& mapping) { archive_.Hold(mapping); };
  hooks.work = [this] { return Work(); };
  if (const std::optional<uint64_t> bytes = options_.rotate_bytes) {
    hooks.segment_is_full = [this, bytes] { return segment_->writer().bytes_written() >= *bytes; };
    hooks.next_segment = [this] { return NextSegment(); };
    hooks.incident = [this] { keeper_.NoteIncident(earlier_.segments); };
  }
  return hooks;
}

bool RecordingOutput::Work() {
  // The oldest segment goes only when the new one has something to show for it.
  if (options_.keep && segment_->writer().totals().total() != 0) {
    for (const uint64_t old : keeper_.TakeSurplus(saved().segments)) unlink(PathOf(old).c_str());
  }
  const uint64_t before = segment_->writer().bytes_written();
  const bool more = archive_.CopySome();
  object_bytes_ += segment_->writer().bytes_written() - before;
  return more;
}

void RecordingOutput::WarnIfSegmentsAreSmall() {
  const uint64_t fixed = description_bytes_ + object_bytes_;
  if (!options_.rotate_bytes || fixed <= *options_.rotate_bytes / 2) return;
  if (std::exchange(warned_of_size_, true)) return;
  const bool binaries = object_bytes_ != 0;
  warnings_.push_back(
      {"small_segments",
       fmt::format("--rotate {}: the kernel's symbols{} alone take {} of every segment, which "
                   "leaves {} room for events; choose {}M or more{}",
                   FormatSize(*options_.rotate_bytes),
                   binaries ? ", the snapshots and the binaries" : " and the snapshots",
                   FormatSize(fixed), fixed < *options_.rotate_bytes ? "little" : "no",
                   (10 * fixed >> 20) + 1, binaries ? ", or --objects none" : "")});
}

std::vector<HistoryRecord> RecordingOutput::NextSegment() {
  while (Work()) {
  }
  archive_.Finish();
  WarnIfSegmentsAreSmall();
  object_bytes_ = 0;
  segment_->SyncSoon();
  std::vector<HistoryRecord> history = segment_->writer().RestateHistory();
  const Saved so_far = saved();
  auto next = std::make_unique<Segment>(PathOf(so_far.segments), options_.sampled);
  ClaimSegment(next->file().fd());
  earlier_ = so_far;
  previous_ = std::exchange(segment_, std::move(next));
  archive_.StartSegment(segment_->writer());
  previous_->DropWriter();
  return history;
}

void RecordingOutput::Sync() {
  if (std::exchange(synced_, true)) {
    segment_->SyncSoon();
    return;
  }
  const OutputFile& file = segment_->file();
  file.Sync();
  description_bytes_ = segment_->writer().bytes_written();
  WarnIfSegmentsAreSmall();
  if (earlier_segments_ && options_.keep_earlier) {
    earlier_segments_->KeepNewest(*options_.keep_earlier);
  } else if (earlier_segments_) {
    if (const std::optional<Notice> moved = earlier_segments_->notice())
      warnings_.push_back(*moved);
  } else if (!file.kept_apart().empty() && !file.displaced_old()) {
    warnings_.push_back(
        {"earlier_kept", fmt::format("the earlier {0} is unfinished or has no events, so {0}.old "
                                     "stays, and it is kept as {1}",
                                     file.name(), file.kept_apart())});
  }
}

void RecordingOutput::Finish() {
  archive_.Finish();
  segment_->file().Sync();
}

RecordingOutput::Saved RecordingOutput::saved() const {
  return {earlier_.events + segment_->writer().totals().total(),
          earlier_.bytes + segment_->writer().bytes_written(), earlier_.segments + 1,
          earlier_.segments + 1 - keeper_.removed()};
}

}  // namespace kmem
