#include <algorithm>
#include <memory>

#include "kmem/analysis/census/account_history.h"
#include "kmem/analysis/views/account_diff.h"
#include "kmem/analysis/views/account_report.h"
#include "kmem/analysis/views/diff.h"
#include "kmem/cli/common/open_capture.h"
#include "kmem/cli/report/memory_options.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

class DiffCommand : public View {
 public:
  int Run(const std::vector<std::string>& operands) override {
    const std::vector<std::string> paths = InputPaths(operands);
    if (paths.size() != 2) {
      throw UsageError("diff takes two files: the one before, and the one after");
    }
    Capture capture = Open({paths[0]});
    Capture later = Open({paths[1]});
    if (IsWithoutEvents(capture) || IsWithoutEvents(later)) {
      if (!baselines_.empty())
        throw UsageError("--baseline needs recordings of events, and not snapshots");
      return Finish(CompareAccounts(capture, later), capture, later);
    }
    // Before the events, whose report gathers the notices of any damage that this finds.
    std::vector<Table> account = AccountBesideEvents(capture, later);
    Replay a = MakeReplay(capture);
    Replay b = MakeReplay(later);
    AllowDownloads(a);
    AllowDownloads(b);
    std::vector<std::unique_ptr<Baseline>> opened;
    std::vector<Replay*> baselines;
    for (const std::string& path : baselines_) {
      baselines.push_back(&opened.emplace_back(std::make_unique<Baseline>(*this, path))->replay);
    }
    DiffResult result = MakeDiffReport(a, b, ChosenOptions(), baselines);
    result.report.tables.insert(result.report.tables.end(), account.begin(), account.end());
    int code = Finish(std::move(result), capture, later);
    for (const auto& baseline : opened) {
      if (ExitCode(baseline->capture) != kExitDone) code = kExitDamaged;
    }
    return code;
  }

 private:
  struct Baseline {
    Baseline(const DiffCommand& view, const std::string& path)
        : capture(view.Open({path})), replay(view.MakeReplay(capture)) {}

    Capture capture;
    Replay replay;
  };

  int Finish(DiffResult result, const Capture& a, const Capture& b) const {
    if (only_suspects_) result.report.KeepOnly("suspects");
    Print(std::move(result.report));
    const int code = std::max(ExitCode(a), ExitCode(b));
    return code == kExitDone && result.over_limit ? kExitOverThreshold : code;
  }

  std::vector<Table> AccountBesideEvents(Capture& a, Capture& b) const {
    // More tables would move the columns of CSV.
    if (format() == OutputFormat::kCsv) return {};
    const std::optional<Account> before = ReadLastAccount(a, owner_rule());
    const std::optional<Account> after = ReadLastAccount(b, owner_rule());
    if (!before || !after) return {};
    return MakeAccountDiff(*before, *after, {.beside_events = true}).report.tables;
  }

  DiffResult CompareAccounts(Capture& a, Capture& b) const {
    DiffResult result = MakeAccountDiffReport(a, b, options_, owner_rule());
    if (filter().NarrowsAnything() || !metric_.empty()) {
      result.report.notices.push_back(UnusedFiltersNotice());
    }
    return result;
  }

  void DeclareOwn(Options& options) override {
    kinds_.Declare(options);
    DeclareDimensions(options, "What a row stands for (default function)", options_.by);
    options.Choice("--metric", {"outstanding", "allocated", "wasted"},
                   "Which bytes to compare (default outstanding)", metric_);
    options.Each("--baseline", "FILE",
                 "Another healthy run; growth counts from the highest of these and A",
                 [this](const std::string& path) { baselines_.push_back(path); });
    options.Flag("--suspects", "Only the suspects; CSV has them only so", only_suspects_);
    options.Each("--fail-over", "SIZE|PERCENT",
                 "Exit with 4 if an owner, or all together, grew by more; with --slab or --page, a "
                 "row or a total of those tables. A percentage is of A's total",
                 [this](const std::string& value) {
                   options_.fail_over = GrowthLimit::Parse(value);
                   if (!options_.fail_over) {
                     throw UsageError("\"" + value +
                                      "\" is neither a size, such as 64K, nor a "
                                      "percentage, such as 5%");
                   }
                 });
    DeclareTextRows(options, options_.text_rows);
  }

  // Run does not call it, as there are two timelines here.
  int Show(Replay& /*replay*/) override { return kExitFailed; }

  DiffOptions ChosenOptions() const {
    DiffOptions chosen = options_;
    chosen.kinds = kinds_.Or();
    chosen.judges_tables = kinds_.any_given();
    if (metric_ == "allocated") chosen.metric = DiffOptions::Metric::kAllocated;
    if (metric_ == "wasted") chosen.metric = DiffOptions::Metric::kWasted;
    return chosen;
  }

  DiffOptions options_;
  KindChoice kinds_;
  std::string metric_;
  std::vector<std::string> baselines_;
  bool only_suspects_ = false;
};

const bool kDiffRegistered = Register<DiffCommand>(
    {"diff", 120, "A B", "What changed between two captures, snapshots or copies of /proc files",
     "kmem-report diff before.kmem after.kmem\n"
     "kmem-report diff meminfo.monday meminfo.friday\n"
     "kmem-report diff --fail-over 256K --baseline good2.kmem good1.kmem new.kmem\n"
     "kmem-report diff --metric allocated --fail-over 10% before.kmem after.kmem"});

}  // namespace
}  // namespace kmem
