#include "kmem/analysis/views/trust.h"
#include "kmem/cli/export/capture_id.h"
#include "kmem/cli/export/destination.h"
#include "kmem/cli/export/folded.h"
#include "kmem/cli/export/pprof.h"
#include "kmem/cli/export/sql_export.h"
#include "kmem/cli/report/graph_options.h"
#include "kmem/cli/report/script_writer.h"
#include "kmem/cli/report/view.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

class ExportCommand : public View {
 public:
  int Run(const std::vector<std::string>& operands) override {
    if (kind_.empty() || format() != OutputFormat::kText) {
      throw UsageError(
          "export takes --format folded, pprof, jsonl, sqlite or tables, and not --json or --csv");
    }
    if (IsSql()) CheckSqlOptions();
    if (kind_ == "jsonl" && graph_.any_given()) {
      throw UsageError("jsonl lists events and does not weigh stacks; choose them with --event");
    }
    if (kind_ != "jsonl" && !events_.choice.events.empty()) {
      throw UsageError("--event is for --format jsonl; use --slab or --page");
    }
    return View::Run(operands);
  }

 protected:
  void DeclareOwn(Options& options) override {
    options.Choice("--format", {"folded", "pprof", "jsonl", "sqlite", "tables"},
                   "Folded stacks, a pprof profile, a line of JSON for each event, an SQLite "
                   "database, or a folder of Parquet files",
                   kind_);
    options.Text("-o,--output", "FILE",
                 "Write here (default: standard output); for tables, a folder", path_);
    graph_.Declare(options);
    detail_.Declare(options);
    options.List("-e,--event", "NAME", "For jsonl, only these events: kmalloc, kmem:mm_page_*",
                 events_.choice.events);
  }

  bool WantsSnapshots() const override { return IsSql(); }
  bool WantsOutstanding() const override { return IsSql(); }

  int Show(Replay& replay) override {
    if (IsSql()) return ExportSql(replay);
    Destination destination(path_);
    if (kind_ == "pprof" && destination.is_terminal()) {
      throw UsageError("a pprof profile is binary; give -o FILE");
    }
    const std::vector<Notice> notices =
        kind_ == "jsonl" ? ExportEvents(replay, destination) : ExportStacks(replay, destination);
    destination.Commit();
    for (const Notice& notice : notices) PrintDiagnostic(notice.message);
    return PrintNotices(replay);
  }

 private:
  bool IsSql() const { return kind_ == "sqlite" || kind_ == "tables"; }

  void CheckSqlOptions() const {
    if (graph_.any_given() || !events_.choice.events.empty()) {
      throw UsageError("--format " + kind_ +
                       " lists allocations with whole stacks and every size; choose them with "
                       "--kind and the other filters");
    }
    if (limit()) {
      throw UsageError("--limit would make every sum wrong; use a filter, or LIMIT in the query");
    }
    if (kind_ == "tables" && path_ == "-") {
      throw UsageError("each table is a file; name a folder for them with -o");
    }
  }

  int ExportSql(Replay& replay) const {
    const bool lines = detail_.detail() == FrameDetail::kLine;
    Capture& capture = replay.capture();
    const auto open = kind_ == "sqlite" ? MakeSqliteOutput : MakeParquetOutput;
    const std::unique_ptr<SqlOutput> output = open(path_, CaptureId(capture));

    std::vector<Notice> own = ExportSuspects(capture, *output);
    const LifetimeTotals totals = WriteSqlAllocations(replay, *output);
    WriteSqlCatalog(replay, totals.ledger, lines, *output);
    SqlNotices table(*output);
    for (const Notice& notice : WriteSqlSnapshots(capture, owner_rule(), table, *output)) {
      AddNotice(own, notice);
    }
    for (const KindInfo& info : kKinds) NoteUnseenFrees(replay, info.kind, own);
    NoteUnrecorded(replay, {}, own);
    std::vector<Notice> notices = replay.notices();
    for (const Notice& notice : own) AddNotice(notices, notice);
    table.Add(notices);
    const std::vector<std::string>& words = ProgramArguments();
    WriteSqlCapture(replay, totals,
                    filter().NarrowsAnything() ? ShellWords({words.begin() + 1, words.end()}) : "",
                    *output);
    output->Commit();
    for (const Notice& notice : notices) PrintDiagnostic(notice.message);
    return ExitCode(capture);
  }

  // With a replay of its own, since a catalog keeps the caches that an earlier run has inferred.
  std::vector<Notice> ExportSuspects(Capture& capture, SqlOutput& output) const {
    Replay replay = MakeReplay(capture);
    AllowDownloads(replay);
    return WriteSqlSuspects(replay, output);
  }

  std::vector<Notice> ExportEvents(Replay& replay, Destination& destination) {
    events_.limit = limit();
    events_.lines = detail_.detail() == FrameDetail::kLine;
    return WriteScript(replay, events_, OutputFormat::kJson, destination.output());
  }

  std::vector<Notice> ExportStacks(Replay& replay, Destination& destination) const {
    const KindSet kinds = graph_.Kinds(replay);
    if (kinds.List().size() > 1) {
      throw UsageError(
          "the pages behind slab and other objects would count twice; export --slab, --page "
          "and the others to separate files");
    }
    const FrameDetail detail = detail_.detail();
    FrameTable frames(replay, kind_ == "pprof" ? FrameDetail::kOffset : detail);
    std::vector<AllocationProfile> profiles =
        MakeAllocationProfiles(replay, kinds, graph_.weight(), graph_.full_stacks(), frames);
    AllocationProfile& profile = profiles.front();
    if (limit()) profile.KeepHeaviest(*limit(), graph_.weight());
    // A pprof profile holds every weight.
    std::vector<Notice> notices =
        profile.Notices(replay, kind_ == "pprof" ? GraphWeight::kOutstanding : graph_.weight());
    if (kind_ == "pprof") {
      destination.output().text() = EncodePprof(
          profile, frames, replay, {graph_.weight(), detail == FrameDetail::kLine, notices});
    } else {
      WriteFolded(profile, graph_.weight(), frames, destination.output());
    }
    return notices;
  }

  std::string kind_;
  std::string path_ = "-";
  GraphOptions graph_;
  FrameDetailOptions detail_;
  ScriptOptions events_;
};

const bool kExportRegistered = Register<ExportCommand>(
    {"export", 160, "[FILE...]", "Write SQL tables, folded stacks, a pprof profile or JSON lines",
     "kmem-report export --format folded --page capture.kmem | flamegraph.pl >pages.svg\n"
     "kmem-report export --format pprof -o slab.pb capture.kmem\n"
     "kmem-report export --format jsonl -o events.jsonl capture.kmem\n"
     "kmem-report export --format sqlite -o capture.db capture.kmem\n"
     "kmem-report export --format tables -o fleet/web1 web1.kmem"});

}  // namespace
}  // namespace kmem
