#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "kmem/analysis/query/live_usage.h"
#include "kmem/cli/archive/prometheus.h"
#include "kmem/cli/archive/record_signals.h"
#include "kmem/cli/archive/recording_command.h"
#include "kmem/cli/common/filter_options.h"
#include "kmem/cli/render/json_renderer.h"
#include "kmem/cli/render/output.h"
#include "kmem/cli/render/text_renderer.h"
#include "kmem/format/text.h"
#include "kmem/io/file.h"
#include "kmem/writer/live/recorder.h"

namespace kmem {
namespace {

constexpr uint64_t kTopShortestIntervalNs = 10'000'000;
constexpr size_t kTopPlainRows = 15;
constexpr size_t kTopMetricRows = 50;  // Each is a time series for good.

// Prints frames: over one another on a terminal, and otherwise one after another.
class TopScreen {
 public:
  TopScreen(bool json, bool plain, std::optional<uint64_t> rows) : json_(json), rows_(rows) {
    const char* terminal = std::getenv("TERM");
    const bool dumb = terminal != nullptr && std::string_view(terminal) == "dumb";
    redraws_ = !json && !plain && !dumb && isatty(STDOUT_FILENO) != 0;
  }

  bool closed() const { return output_.closed(); }

  void Show(Report frame, uint64_t elapsed_ns) {
    if (json_) {
      PrintJsonLine(frame);
    } else {
      PrintText(frame, elapsed_ns);
    }
    output_.Flush();
  }

 private:
  void PrintJsonLine(Report& frame) {
    frame.Limit(rows_);
    RenderJsonLine(frame, output_);
  }

  void PrintText(Report& frame, uint64_t elapsed_ns) {
    const size_t rows = RowsThatFit(frame);
    for (Table& table : frame.tables)
      table.text_rows = std::min(rows, table.text_rows.value_or(rows));
    // The last frame stays on the screen afterwards, and nothing needs restoring after a kill.
    if (redraws_) output_.text() += "\x1b[H\x1b[J";
    output_.text() += fmt::format("kmem-archive top, after {}\n", FormatDuration(elapsed_ns));
    RenderText(frame, TerminalWidth(stdout), output_);
    if (!redraws_) output_.text() += '\n';
  }

  size_t RowsThatFit(const Report& frame) const {
    if (rows_) return static_cast<size_t>(std::min<uint64_t>(*rows_, SIZE_MAX));
    if (!redraws_) return kTopPlainRows;
    winsize size{};
    const size_t height = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row != 0
                              ? size.ws_row
                              : 24;  // A serial console does not know its size.
    const auto tables =
        static_cast<size_t>(std::count_if(frame.tables.begin(), frame.tables.end(),
                                          [](const Table& table) { return !table.title.empty(); }));
    // A table has a title, headings, a count of the rest and a gap. A notice may wrap.
    const size_t taken = 1 + 4 * tables + 3 * frame.notices.size();
    return height > taken + tables ? (height - taken) / tables : 1;
  }

  bool json_;
  bool redraws_ = false;
  std::optional<uint64_t> rows_;
  Output output_{stdout};
};

class TopCommand : public RecordingCommand {
 public:
  void Declare(Options& options) override {
    options.Group("View");
    options.Flag("--slab", "Slab objects (the default)", recording().slab);
    options.Flag("--page", "Pages; with --slab, both", recording().page);
    options.Flag("--vmalloc", "vmalloc areas", recording().vmalloc);
    options.Flag("--percpu", "Per-CPU objects", recording().percpu);
    options.Choice("--by", {"site", "cache"}, "What a row stands for (site)", by_);
    options.Choice("-s,--sort", {"outstanding", "rate", "bytes", "waste"},
                   "Order by outstanding bytes, allocations/s, bytes/s or waste", sort_);
    for (const Dimension* dimension : ParseDimensions("site,module")) {
      DeclareFilterOption(options, *dimension, usage_.filter);
    }
    options.Group("Output");
    options.Seconds("--interval", "Time between frames (1)", interval_ns_);
    options.Number("-n,--count", "N", "Stop after N frames", count_);
    options.Number("-l,--line,--limit", "N", "Show N rows of each table", rows_);
    options.Flag("-b,--plain", "Print frames one after another, even on a terminal", plain_);
    options.Flag("--json", "Print each frame as one line of JSON", json_);
    options.Text("--prometheus", "FILE",
                 "Replace FILE with each frame, in Prometheus's text format, and print none",
                 prometheus_);
    options.Group("Scope (the whole system, unless a command or a pid is given)");
    DeclareScope(options);
    DeclareSample(options);
    DeclareKernelInterface(options);
  }

 private:
  void Settle() override {
    if (count_ == 0) throw UsageError("-n and --count must be above 0");
    if (interval_ns_ && *interval_ns_ < kTopShortestIntervalNs) {
      throw UsageError("--interval must be at least 0.01");
    }
    usage_.kinds = KindSet::None();
    if (recording().page) usage_.kinds.Add(Kind::kPage);
    if (recording().vmalloc) usage_.kinds.Add(Kind::kVmalloc);
    if (recording().percpu) usage_.kinds.Add(Kind::kPercpu);
    recording().slab = recording().slab || usage_.kinds.empty();
    if (recording().slab) usage_.kinds.Add(Kind::kSlab);
    if (!by_.empty()) usage_.by = ParseDimensions(by_);
    if (sort_ == "rate") usage_.sort = LiveUsageOptions::Sort::kRate;
    if (sort_ == "bytes") usage_.sort = LiveUsageOptions::Sort::kBytes;
    if (sort_ == "waste") usage_.sort = LiveUsageOptions::Sort::kWaste;
    recording().tick_ns = interval_ns_.value_or(recording().tick_ns);
    if (json_ && prometheus_ == "-") throw UsageError("give only one of --json and --prometheus -");
    recording().command_output_to_stderr = json_ || prometheus_ == "-";
  }

  int Record(Recorder& recorder) override {
    const RecordSignals signals(recorder);
    Warn(recorder.notices());
    const size_t warned = recorder.notices().size();
    LiveUsage usage(usage_);
    TopScreen screen(json_, plain_, rows_);
    uint64_t frames = 0;
    uint64_t shown_ns = 0;
    bool started = false;
    bool enough = false;
    const auto show = [&](const RecordProgress& progress) {
      Report frame =
          usage.NextFrame(progress.elapsed_ns, progress.lost_events, progress.lost_is_exact);
      // A frame replaces what was on the screen, so the cause of a gap must be in each.
      const std::vector<Notice>& notices = recorder.notices();
      for (size_t i = 0; i < notices.size(); ++i) {
        if (i >= warned || notices[i].kind == "bpf_attached") frame.notices.push_back(notices[i]);
      }
      if (!prometheus_.empty()) WriteMetrics(frame);
      if (prometheus_.empty() || json_) screen.Show(std::move(frame), progress.elapsed_ns);
      shown_ns = progress.elapsed_ns;
      enough = ++frames == count_ || screen.closed();
    };
    const RecordResult result = recorder.Run(usage, [&](const RecordProgress& progress) {
      if (!std::exchange(started, true) || enough) return;  // The first tick precedes all events.
      show(progress);
      if (enough) recorder.RequestStop(SIGTERM);
    });
    if (result.command_error) PrintDiagnostic(*result.command_error);
    if (enough) return kExitDone;
    if (frames == 0 || result.progress.elapsed_ns != shown_ns) show(result.progress);
    return result.command_status.value_or(kExitDone);
  }

  // The collector must never see half of one.
  void WriteMetrics(const Report& frame) const {
    const std::string text = PrometheusText(
        frame, static_cast<size_t>(std::min<uint64_t>(rows_.value_or(kTopMetricRows), SIZE_MAX)));
    if (prometheus_ == "-") return WriteAll(STDOUT_FILENO, text, "standard output");
    const std::string temporary = prometheus_ + ".new";
    const UniqueFd file(
        open(temporary.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644));
    if (!file)
      throw SystemError(temporary, errno,
                        "give --prometheus a file in a folder that can be written");
    WriteAll(file.get(), text, temporary);
    if (rename(temporary.c_str(), prometheus_.c_str()) == 0) return;
    throw SystemError(prometheus_, errno, "give --prometheus the name of a plain file");
  }

  LiveUsageOptions usage_;
  std::string prometheus_;
  std::string by_;
  std::string sort_;
  std::optional<uint64_t> interval_ns_;
  std::optional<uint64_t> count_;
  std::optional<uint64_t> rows_;
  bool plain_ = false;
  bool json_ = false;
};

const bool kTopRegistered = Register<TopCommand>({
    .name = "top",
    .rank = 40,
    .operands = "[-- COMMAND...]",
    .summary = "Show live who allocates, wastes and holds kernel memory",
    .examples = "kmem-archive top\n"
                "kmem-archive top --by cache --sort rate\n"
                "kmem-archive top --json --interval 5 -n 12 -p 1234\n"
                "kmem-archive top --sample 64 --interval 1m --prometheus /run/node/kmem.prom\n"
                "kmem-archive top --slab --page -- make -j4",
    .takes_command_line = true,
});

}  // namespace
}  // namespace kmem
