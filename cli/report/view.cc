#include "kmem/cli/report/view.h"

#include <unistd.h>

#include <algorithm>

#include "kmem/analysis/census/known_caches.h"
#include "kmem/cli/common/filter_options.h"
#include "kmem/cli/common/open_capture.h"
#include "kmem/cli/report/debuginfod.h"

namespace kmem {

void View::Declare(Options& options) {
  Options declared;
  DeclareOwn(declared);
  DeclareInputAndOutput(declared);
  const size_t first_filter = declared.all().size();
  DeclareFilterOptions(declared, filter_);
  const size_t end_of_filters = declared.all().size();
  DeclareSources(declared);

  // Each also notes its use, for output that must say how it was made.
  for (size_t i = 0; i < declared.all().size(); ++i) {
    const Option& option = declared.all()[i];
    const bool is_filter = i >= first_filter && i < end_of_filters;
    options.Group(option.group);
    options.Each(
        option.names, option.value, option.help,
        [this, option, is_filter](const std::string& value) {
          option.apply(value);
          given_.push_back({option.names.substr(option.names.rfind(',') + 1), value, is_filter});
        });
  }
}

void View::DeclareInputAndOutput(Options& options) {
  options.Group("Input and output");
  options.Each("-i,--input", "FILE",
               "A capture or its segments, perf.data, trace.dat or ftrace text; - is standard "
               "input (default: capture.kmem)",
               [this](const std::string& path) { inputs_.push_back(path); });
  const auto choose = [this](OutputFormat format) {
    return [this, format](const std::string& /*value*/) {
      if (format_ != OutputFormat::kText && format_ != format) {
        throw UsageError("give only one of --json and --csv");
      }
      format_ = format;
    };
  };
  options.Each("--json", "", "Print JSON", choose(OutputFormat::kJson));
  options.Each("--csv", "", "Print CSV", choose(OutputFormat::kCsv));
  options.Number("--limit", "N", "Keep the first N rows of each table, in every format", limit_);
  options.Flag("--strict", "Exit with 3 also when events were lost", strict_);
  options.Number("--threads", "N", "Threads to use; the output is the same for any", threads_);
  options.List("--allocator", "FUNCTION,...", "More wrappers to look through for a page's caller",
               allocators_);
}

void View::DeclareSources(Options& options) {
  sources_.Declare(options);
  options.Flag("--debuginfod", "Download missing binaries from $DEBUGINFOD_URLS",
               sources_.symbols.debuginfod);
}

int View::Run(const std::vector<std::string>& operands) {
  // A mistyped view would otherwise be reported as a missing file.
  if (operands.size() + inputs_.size() > 1 && !operands.empty() &&
      operands.front().find_first_of("./-") == std::string::npos &&
      access(operands.front().c_str(), F_OK) != 0) {
    throw UsageError("\"" + operands.front() + "\" is neither a view nor a file");
  }
  Capture capture = Open(InputPaths(operands));
  if (WantsOutstanding()) capture.KeepRunAt(filter_.time.last_ns);
  Replay replay = MakeReplay(capture);
  AllowDownloads(replay);
  return Show(replay);
}

std::vector<std::string> View::InputPaths(const std::vector<std::string>& operands) const {
  std::vector<std::string> paths = inputs_;
  paths.insert(paths.end(), operands.begin(), operands.end());
  if (paths.empty()) paths.emplace_back("capture.kmem");
  return paths;
}

Capture View::Open(const std::vector<std::string>& paths) const {
  Capture capture = OpenCapture(paths, sources_, WantsSnapshots());
  constexpr uint64_t kMostThreads = 64;
  if (threads_) capture.set_threads(static_cast<unsigned>(std::min(*threads_, kMostThreads)));
  return capture;
}

Replay View::MakeReplay(Capture& capture) const {
  return Replay(capture, sources_.symbols, ReplayFilter(), AllocatorFrames(allocators_),
                ReadKnownCaches);
}

void View::AllowDownloads(Replay& replay) const {
  if (sources_.symbols.debuginfod) replay.names().set_downloader(MakeDebuginfodDownloader());
}

int View::Print(Report report, Replay& replay) const {
  // Loss and damage come first and unnamed addresses last; the view's own go between.
  std::vector<Notice> notices = replay.notices();
  const auto of_names = static_cast<std::ptrdiff_t>(replay.names().notices().size());
  notices.insert(notices.end() - of_names, report.notices.begin(), report.notices.end());
  report.notices = std::move(notices);
  Print(std::move(report));
  return ExitCode(replay.capture());
}

void View::Print(Report report) const {
  report.Limit(limit_);
  Render(report, format_, stdout);
}

int View::PrintNotices(Replay& replay) const {
  for (const Notice& notice : replay.notices()) PrintDiagnostic(notice.message);
  return ExitCode(replay.capture());
}

int View::ExitCode(const Capture& capture) const {
  return !capture.complete() || (strict_ && capture.has_loss()) ? kExitDamaged : kExitDone;
}

}  // namespace kmem
