#include "kmem/cli/export/destination.h"

#include "kmem/cli/export/folded.h"
#include "kmem/cli/export/pprof.h"
#include "kmem/cli/report/graph_options.h"
#include "kmem/cli/report/script_writer.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

class ExportCommand : public View {
 public:
  int Run(const std::vector<std::string>& operands) override {
    if (kind_.empty() || format() != OutputFormat::kText) {
      throw UsageError("export takes --format folded, pprof or jsonl, and not --json or --csv");
    }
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
    options.Choice("--format", {"folded", "pprof", "jsonl"},
                   "Folded stacks, a pprof profile, or a line of JSON for each event", kind_);
    options.Text("-o,--output", "FILE", "Write here (default: standard output)", path_);
    graph_.Declare(options);
    detail_.Declare(options);
    options.List("-e,--event", "NAME", "For jsonl, only these events: kmalloc, kmem:mm_page_*",
                 events_.choice.events);
  }

  int Show(Replay& replay) override {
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
    {"export", 160, "[FILE...]",
     "Write folded stacks, a pprof profile or JSON lines for other tools",
     "kmem-report export --format folded --page capture.kmem | flamegraph.pl >pages.svg\n"
     "kmem-report export --format pprof -o slab.pb capture.kmem\n"
     "kmem-report export --format jsonl -o events.jsonl capture.kmem"});

}  // namespace
}  // namespace kmem
