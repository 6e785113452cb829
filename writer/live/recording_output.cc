#include "kmem/writer/live/recording_output.h"

#include <fmt/core.h>

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "kmem/io/output_file.h"
#include "kmem/writer/capture_writer.h"

namespace kmem {

// A capture file, with a thread that syncs it: a slow disk may take seconds over that.
class RecordingOutput::Segment {
 public:
  explicit Segment(const std::string& path)
      : file_(path, OutputFile::Appear::kAtOnce),
        writer_(file_.fd(), file_.name(), CaptureWriter::Effort::kRecording),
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
  CaptureWriter& writer() { return writer_; }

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
  CaptureWriter writer_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool asked_ = false;
  bool closing_ = false;
  std::exception_ptr failure_;
  std::thread syncer_;
};

std::string SegmentPath(const std::string& path, std::string_view number) {
  constexpr std::string_view kSuffix = ".kmem";
  std::string_view name = path;
  if (name.ends_with(kSuffix)) name.remove_suffix(kSuffix.size());
  return fmt::format("{}.{}{}", name, number, kSuffix);
}

RecordingOutput::RecordingOutput(OutputOptions options)
    : options_(std::move(options)),
      segment_(std::make_unique<Segment>(PathOf(0))),
      archive_(segment_->writer(), {.policy = options_.objects}) {}

RecordingOutput::~RecordingOutput() = default;

std::string RecordingOutput::PathOf(uint64_t segment) const {
  if (!options_.rotate_bytes) return options_.path;
  return SegmentPath(options_.path, fmt::format("{:04}", segment));
}

RecordHooks RecordingOutput::Hooks() {
  RecordHooks hooks;
  hooks.mapped = [this](const Mapping& mapping) { archive_.Hold(mapping); };
  hooks.work = [this] { return archive_.CopySome(); };
  if (const std::optional<uint64_t> bytes = options_.rotate_bytes) {
    hooks.segment_is_full = [this, bytes] { return segment_->writer().bytes_written() >= *bytes; };
    hooks.next_segment = [this] { return NextSegment(); };
  }
  return hooks;
}

std::vector<HistoryRecord> RecordingOutput::NextSegment() {
  archive_.Finish();
  segment_->SyncSoon();
  std::vector<HistoryRecord> history = segment_->writer().RestateHistory();
  const Saved so_far = saved();
  auto next = std::make_unique<Segment>(PathOf(so_far.segments));
  if (options_.keep && so_far.segments >= *options_.keep) {
    unlink(PathOf(so_far.segments - *options_.keep).c_str());
  }
  earlier_ = so_far;
  previous_ = std::exchange(segment_, std::move(next));
  archive_.StartSegment(segment_->writer());
  return history;
}

void RecordingOutput::Sync() {
  if (std::exchange(synced_, true)) {
    segment_->SyncSoon();
  } else {
    segment_->file().Sync();
  }
}

void RecordingOutput::Finish() {
  archive_.Finish();
  segment_->file().Sync();
}

RecordingOutput::Saved RecordingOutput::saved() const {
  return {earlier_.events + segment_->writer().totals().total(),
          earlier_.bytes + segment_->writer().bytes_written(), earlier_.segments + 1};
}

}  // namespace kmem
