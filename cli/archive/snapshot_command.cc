#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <csignal>

#include "kmem/cli/archive/progress_line.h"
#include "kmem/cli/common/command.h"
#include "kmem/format/text.h"
#include "kmem/format/version.h"
#include "kmem/io/clock.h"
#include "kmem/io/output_file.h"
#include "kmem/writer/capture_writer.h"
#include "kmem/writer/live/census/snapshot_taker.h"
#include "kmem/writer/live/kernel/target_facts.h"

namespace kmem {
namespace {

// From now on SIGINT, SIGTERM and SIGHUP end a series cleanly. The same signal again ends the
// program, in case it hangs on a pipe that nobody reads.
class SeriesSignals {
 public:
  SeriesSignals() {
    sigemptyset(&stopping_);
    struct sigaction action {};
    action.sa_handler = [](int /*number*/) { stopped_ = 1; };
    action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
      if (number == SIGHUP && signal(SIGHUP, SIG_IGN) == SIG_IGN) continue;  // Heed nohup.
      sigaction(number, &action, nullptr);
      sigaddset(&stopping_, number);
    }
    signal(SIGPIPE, SIG_IGN);
  }

  static bool stopped() { return stopped_ != 0; }

  // Returns false, and sooner, once a signal has come.
  bool WaitUntil(uint64_t time_ns) const {
    constexpr uint64_t kNsPerSecond = 1000 * kNsPerMs;
    sigset_t before;
    sigprocmask(SIG_BLOCK, &stopping_, &before);
    for (uint64_t now_ns = ClockNs(); stopped_ == 0 && now_ns < time_ns; now_ns = ClockNs()) {
      const uint64_t left_ns = std::min(time_ns - now_ns, 3600 * kNsPerSecond);
      const timespec left{static_cast<time_t>(left_ns / kNsPerSecond),
                          static_cast<int32_t>(left_ns % kNsPerSecond)};
      ppoll(nullptr, 0, &left, &before);
    }
    sigprocmask(SIG_SETMASK, &before, nullptr);
    return stopped_ == 0;
  }

 private:
  static inline volatile std::sig_atomic_t stopped_ = 0;
  sigset_t stopping_{};
};

Facts FactsOfSnapshots() {
  Facts facts{.target = ReadTarget()};
  const std::string arch = facts.target.arch.value_or("");
  const bool wide = sizeof(void*) == 8 || arch.find("64") != std::string::npos || arch == "s390x";
  facts.target.word_bits = wide ? 64 : 32;
  Recording& recording = facts.recording;
  recording.tool = fmt::format("kmem-archive {}", Version());
  recording.source = "snapshot";
  recording.command_line = ProgramArguments();
  recording.clock = "monotonic";
  recording.wall_clock = WallClock{ClockNs(), ClockNs(CLOCK_REALTIME)};
  recording.start_ns = recording.wall_clock->time_ns;
  return facts;
}

class SnapshotCommand : public Command {
 public:
  void Declare(Options& options) override {
    options.Text("-o,--output", "FILE", "The capture, or - for standard output (capture.kmem)",
                 path_);
    options.Seconds("--every", "Take one at this interval, until Ctrl-C or -d", every_ns_);
    options.Seconds("-d,--duration", "Take the last one after this long", duration_ns_);
    options.Flag("--scan", "Read the slab objects, for the code that the largest caches point to",
                 scan_);
    options.Text("-k,--vmlinux", "FILE",
                 "For --scan without the kernel's own BTF: a vmlinux or a file with it", layouts_);
    options.Flag("-q,--quiet", "Print no progress line and no summary", quiet_);
  }

  int Run(const std::vector<std::string>& operands) override {
    if (!operands.empty()) throw UsageError("snapshot takes no operand; name the file with -o");
    if (path_.empty()) throw UsageError("-o: the name is empty");
    if (every_ns_ == 0 || duration_ns_ == 0) throw UsageError("--every and -d must be above 0");
    if (!layouts_.empty() && !scan_) throw UsageError("-k needs --scan");
    const bool series = every_ns_ || duration_ns_;
    facts_ = FactsOfSnapshots();
    OutputFile output(path_, series ? OutputFile::Appear::kAtOnce : OutputFile::Appear::kOnCommit);
    if (output.is_terminal()) throw UsageError("a capture is not for a terminal; give -o FILE");
    CaptureWriter writer(output.fd(), output.name());
    writer.SetFacts(facts_);
    try {
      if (series) {
        TakeSeries(writer, output);
      } else {
        TakeOne(writer, Snapshot::Phase::kEnd);
      }
      facts_.recording.end_ns = ClockNs();
      writer.SetFacts(facts_);
      writer.Finish();
      output.Commit();
    } catch (const Error& error) {
      if (!series || taken_ == 0) throw;
      throw Error(fmt::format("{}; {} snapshots were saved, and kmem-report can read them",
                              error.what(), taken_));
    }
    if (quiet_) return kExitDone;
    PrintDiagnostic(fmt::format("{} snapshot{}; {} written to {}; next: kmem-report account {}",
                                taken_, taken_ == 1 ? "" : "s", FormatSize(writer.bytes_written()),
                                output.name(), path_ == "-" ? "FILE" : ShellWords({path_})));
    return kExitDone;
  }

 private:
  void TakeOne(CaptureWriter& writer, Snapshot::Phase phase) {
    Snapshot snapshot = taker_.Take(phase, ClockNs(), SnapshotDepth::kWhole);
    // Each snapshot says what it lacks. A month of such notices would be no use.
    const std::optional<Notice> notice = NoticeOfMissingFiles(snapshot);
    if (notice && facts_.recording.notices.empty()) {
      facts_.recording.notices.push_back(*notice);
      PrintDiagnostic("warning: " + notice->message);
      writer.SetFacts(facts_);
    }
    if (scan_) AddHolders(snapshot, writer);
    writer.AddSnapshot(snapshot);
    ++taken_;
  }

  // The snapshot is worth having without them.
  void AddHolders(Snapshot& snapshot, CaptureWriter& writer) {
    if (!signals_) signals_.emplace();
    Notice failure{"scan_interrupted", "the scan was interrupted, so the snapshot has no holders"};
    try {
      ProgressLine line(!quiet_);
      std::optional<std::string> holders = ScanHolders(layouts_, [&](const ScanProgress& progress) {
        line.Show(progress);
        return !SeriesSignals::stopped();
      });
      if (holders) {
        snapshot.files.emplace_back("holders", std::move(*holders));
        return;
      }
    } catch (const Error& error) {
      failure = {"scan_limited", fmt::format("the snapshot has no holders: {}", error.what())};
    }
    scan_ = false;
    PrintDiagnostic("warning: " + failure.message);
    facts_.recording.notices.push_back(failure);
    writer.SetFacts(facts_);
  }

  void TakeSeries(CaptureWriter& writer, const OutputFile& output) {
    signals_.emplace();
    const uint64_t start_ns = ClockNs();
    // Times here count from the start, and stay far from overflow.
    const uint64_t last_ns = std::min(duration_ns_.value_or(UINT64_MAX), UINT64_MAX / 4);
    const uint64_t step_ns = std::min(every_ns_.value_or(last_ns), last_ns);
    for (bool last = false;;) {
      TakeOne(writer, Snapshot::Phase::kSeries);
      output.Sync();
      if (last) return;
      // Turns that a slow snapshot or a stalled machine has missed are not made up for.
      const uint64_t next_ns = std::min(((ClockNs() - start_ns) / step_ns + 1) * step_ns, last_ns);
      last = !signals_->WaitUntil(start_ns + next_ns) || next_ns == last_ns;
    }
  }

  std::string path_ = "capture.kmem";
  std::optional<uint64_t> every_ns_;
  std::optional<uint64_t> duration_ns_;
  bool scan_ = false;
  std::string layouts_;
  bool quiet_ = false;

  std::optional<SeriesSignals> signals_;
  SnapshotTaker taker_;
  Facts facts_;
  uint64_t taken_ = 0;
};

const bool kSnapshotRegistered = Register<SnapshotCommand>(
    {"snapshot", 5, "", "Save where the kernel's memory is now, with no tracing",
     "kmem-archive snapshot -o now.kmem\n"
     "kmem-archive snapshot --scan -o now.kmem\n"
     "kmem-archive snapshot --every 10m -d 30d -o month.kmem"});

}  // namespace
}  // namespace kmem
