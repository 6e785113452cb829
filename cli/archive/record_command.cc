#include <fmt/core.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "kmem/analysis/lifetimes/outstanding_keeper.h"
#include "kmem/cli/archive/progress_line.h"
#include "kmem/cli/archive/record_signals.h"
#include "kmem/cli/archive/recording_command.h"
#include "kmem/cli/common/store_sources.h"
#include "kmem/format/text.h"
#include "kmem/io/clock.h"
#include "kmem/writer/live/recorder.h"
#include "kmem/writer/live/recording_output.h"

namespace kmem {
namespace {

// With the time that a sync takes, this keeps what a crash costs under two seconds.
constexpr uint64_t kRecordTickNs = 750 * kNsPerMs;
constexpr uint64_t kFewestCarried = 1024;
constexpr uint64_t kMostCarried = uint64_t{1} << 24;

// The command has been forked by now, and does not get it. Some users are refused, and then record
// without it.
void ProtectRecorderFromLoad() {
  constexpr int kWriterNiceness = -10;
  setpriority(PRIO_PROCESS, 0, kWriterNiceness);
}

// Once glibc has freed a block as large as the kernel's symbols, it keeps all smaller ones on a
// heap that seldom shrinks. Naming the threshold turns that off. What each chunk needs for a moment
// stays on the heap, since fresh pages for it would cost as much as its encoding.
void KeepRecorderHeapSmall() {
#ifdef M_MMAP_THRESHOLD
  mallopt(M_MMAP_THRESHOLD, 3 << 19);
  mallopt(M_TRIM_THRESHOLD, 4 << 20);
#endif
}

std::string RecordProgressText(const RecordProgress& progress, uint64_t bytes) {
  return fmt::format("{} {} s: {} events, {} lost, {}; Ctrl-C stops",
                     progress.in_grace ? "awaiting frees" : "recording",
                     progress.elapsed_ns / (1000 * kNsPerMs), progress.events,
                     FormatLossCount(progress.lost_events, progress.lost_is_exact),
                     FormatSize(bytes));
}

OutstandingSource OutstandingOfKeeper(OutstandingKeeper& keeper) {
  return {[&keeper] { return keeper.CountHeld(); },
          [&keeper](const std::function<void(const OutstandingObject&)>& visit) {
            keeper.Drain([&](const OutstandingKeeper::Held& held) {
              visit({static_cast<ScanKind>(held.kind), held.address, held.size, held.time_ns,
                     held.group});
            });
          }};
}

class RecordCommand : public RecordingCommand {
 public:
  void Declare(Options& options) override {
    DeclareEvents(options);
    options.Group("Scope");
    DeclareScope(options);
    options.CpuList("-C,--cpu", "Only these CPUs", recording().cpus);
    DeclareOutput(options);
    DeclareKernel(options);
  }

 private:
  void DeclareEvents(Options& options) {
    options.Group("Events (every allocator, unless any is named)");
    options.Flag("--slab", "Slab allocations and frees", recording().slab);
    options.Flag("--page", "Page allocations, frees and fallbacks", recording().page);
    options.Flag("--vmalloc", "vmalloc and vfree calls", recording().vmalloc);
    options.Flag("--percpu", "Per-CPU allocations and frees", recording().percpu);
    options.Flag("--faults", "Page faults, with their addresses", recording().faults);
    options.List("-e,--event", "SYSTEM:EVENT", "Any tracepoint; * and ? match", recording().events);
    options.Text("--filter", "EXPR", "Kernel filter for the events that have its fields, but frees",
                 recording().filter);
    options.Flag("-g,--stacks", "Stacks on slab allocations and -e events too", all_stacks_);
    options.Flag("--no-stacks", "No stacks, even where they are the default", no_stacks_);
    DeclareSample(options);
    options.Flag("--scan", "At the end, read the kernel's memory for pointers to what is left",
                 recording().scan);
    options.Text("-k,--vmlinux", "FILE",
                 "For --scan without the kernel's own BTF: a vmlinux or a file with it",
                 recording().scan_layouts);
  }

  void DeclareOutput(Options& options) {
    options.Group("Output");
    options.Text("-o,--output", "FILE", "The capture, or - for standard output (capture.kmem)",
                 output_.path);
    DeclareObjectsOption(options, output_.objects);
    options.Size("--rotate", "Begin a new NAME.NNNN.kmem at this size", output_.rotate_bytes);
    options.Number("--keep", "N", "With --rotate, keep only the newest N", output_.keep);
    options.Number("--keep-incidents", "N",
                   "And up to N more, around OOM kills and failed allocations (6)",
                   keep_incidents_);
    options.Number("--keep-earlier", "N", "Remove all but N of the earlier recordings of this name",
                   output_.keep_earlier);
    options.Number("--carry", "N",
                   "Carry at most N allocations into each segment (262144; 0 for none)", carry_);
    options.Flag("-q,--quiet", "Print no progress line and no summary", quiet_);
  }

  void DeclareKernel(Options& options) {
    DeclareKernelInterface(options);
    options.Flag("--boot", "Take what trace_event= on the kernel command line has gathered",
                 recording().boot);
    options.Each(
        "--page-layout-way", "WAY", "auto, trace_text, kprobe, kcore or none",
        [this](const std::string& way) { recording().page_layout_way = ParsePageLayoutWay(way); });
  }

  void Settle() override {
    RefuseBadOutput();
    if (all_stacks_ && no_stacks_) throw UsageError("-g and --no-stacks exclude each other");
    if (all_stacks_) recording().stacks = RecordOptions::Stacks::kAll;
    if (no_stacks_) recording().stacks = RecordOptions::Stacks::kNone;
    if (!recording().scan_layouts.empty() && !recording().scan) throw UsageError("-k needs --scan");
    output_.keep_of_incidents = keep_incidents_.value_or(output_.keep_of_incidents);
    output_.sampled = recording().sampling.has_value();
    recording().tick_ns = kRecordTickNs;
    recording().outlives_oom = true;
    recording().command_output_to_stderr = to_stdout();
    KeepRecorderHeapSmall();
  }

  void RefuseBadOutput() const {
    if (output_.path.empty()) throw UsageError("-o: the name is empty");
    if (output_.keep && !output_.rotate_bytes) throw UsageError("--keep needs --rotate SIZE");
    if (keep_incidents_ && !output_.keep) throw UsageError("--keep-incidents needs --keep N");
    if ((output_.keep_earlier || carry_) && !output_.rotate_bytes) {
      throw UsageError("--keep-earlier and --carry need --rotate SIZE");
    }
    if (carry_ && *carry_ != 0 && (*carry_ < kFewestCarried || *carry_ > kMostCarried)) {
      throw UsageError(
          fmt::format("--carry: N must be 0, or from {} to {}", kFewestCarried, kMostCarried));
    }
    if (output_.keep == 0 || output_.rotate_bytes == 0) {
      throw UsageError("--rotate and --keep must be above 0");
    }
    if (to_stdout() && output_.rotate_bytes) throw UsageError("--rotate needs a file, not -o -");
    if (to_stdout() && isatty(STDOUT_FILENO) != 0) {
      throw UsageError("-o -: standard output is a terminal; redirect it to a file or a pipe");
    }
  }

  bool to_stdout() const { return output_.path == "-" || output_.path == "/dev/stdout"; }

  int Record(Recorder& recorder) override {
    const RecordSignals signals(recorder);
    ProtectRecorderFromLoad();
    RecordingOutput output(output_);
    Warn(recorder.notices());
    RecordResult result;
    std::optional<size_t> most_carried;
    if (output_.rotate_bytes && carry_ != 0) {
      most_carried = static_cast<size_t>(carry_.value_or(OutstandingKeeper::kDefaultMostCarried));
    }
    OutstandingKeeper keeper(output.sink(), most_carried);
    try {
      ProgressLine line(!quiet_);
      const auto tick = [&](const RecordProgress& progress) {
        output.Sync();
        Warn(recorder.notices());
        Warn(output.warnings());
        Warn(keeper.notices());
        line.Show(RecordProgressText(progress, output.saved().bytes));
      };
      RecordHooks hooks = output.Hooks();
      hooks.outstanding = OutstandingOfKeeper(keeper);
      hooks.scanning = [&](const ScanProgress& progress) {
        RecordSignals::NoteProgress();
        line.Show(progress);
      };
      result = recorder.Run(most_carried || recording().scan ? keeper : output.sink(), tick, hooks);
      output.Finish();
    } catch (const Error& error) {
      throw Error(fmt::format("{}; {}", error.what(), WhatWasSaved(output)));
    }
    Warn(recorder.notices());
    Warn(output.notices());
    if (result.command_error) PrintDiagnostic(*result.command_error);
    if (result.command_left_running) {
      PrintDiagnostic(fmt::format("the command (pid {}) did not end on SIGTERM and still runs",
                                  *result.command_left_running));
    }
    if (!quiet_ && result.scan) Summarize(*result.scan);
    if (!quiet_) Summarize(result.progress, output.saved());
    return result.command_status.value_or(kExitDone);
  }

  static std::string WhatWasSaved(const RecordingOutput& output) {
    const RecordingOutput::Saved saved = output.saved();
    if (saved.events == 0) return "no events were saved";
    return fmt::format("{} events ({}) were saved, and kmem-report can read them", saved.events,
                       FormatSize(saved.bytes));
  }

  static void Summarize(const ScanSummary& scan) {
    PrintDiagnostic(
        fmt::format("the scan read {} in {}; of {} objects, {} are unreferenced and {} were freed",
                    FormatSize(scan.bytes_read), FormatDuration(scan.reading_ns), scan.objects,
                    scan.unreferenced, scan.freed));
  }

  void Summarize(const RecordProgress& progress, const RecordingOutput::Saved& saved) const {
    std::string files = ShellWords({output_.path});
    std::string place = to_stdout() ? "standard output" : output_.path;
    if (to_stdout()) files = "FILE";
    if (output_.rotate_bytes) {
      files = SegmentPath(output_.path, "*");
      place = fmt::format("{} segment{} ({} kept)", saved.segments, saved.segments == 1 ? "" : "s",
                          saved.segments_kept);
    }
    const char* remedy = recording().boot ? " (try a larger trace_buf_size)" : " (try a larger -m)";
    PrintDiagnostic(fmt::format(
        "{} events{}, {} lost{}, in {}; {} written to {}; next: kmem-report {}", progress.events,
        progress.other_events == 0 ? ""
                                   : fmt::format(" (and {} of other tasks)", progress.other_events),
        FormatLossCount(progress.lost_events, progress.lost_is_exact),
        progress.lost_events == 0 ? "" : remedy, FormatDuration(progress.elapsed_ns),
        FormatSize(saved.bytes), place, files));
  }

  OutputOptions output_;
  std::optional<uint64_t> keep_incidents_;
  std::optional<uint64_t> carry_;
  bool all_stacks_ = false;
  bool no_stacks_ = false;
  bool quiet_ = false;
};

const bool kRecordRegistered = Register<RecordCommand>({
    .name = "record",
    .rank = 10,
    .operands = "[-- COMMAND...]",
    .summary = "Record the kernel's allocations into one file",
    .examples =
        "kmem-archive record -- make -j4\n"
        "kmem-archive record -a -g -d 30 -o busy.kmem\n"
        "kmem-archive record -p 1234 --slab --filter 'bytes_req > 4096'\n"
        "kmem-archive record -a -g --scan -- ./run-the-test\n"
        "kmem-archive record -a -g --sample 64 --rotate 100M --keep 10 -o /var/log/hunt.kmem",
    .takes_command_line = true,
});

}  // namespace
}  // namespace kmem
