#include "kmem/analysis/views/leaks.h"
#include "kmem/cli/report/memory_options.h"
#include "kmem/cli/report/view.h"
#include "kmem/io/input.h"

namespace kmem {
namespace {

class LeaksCommand : public View {
  void DeclareOwn(Options& options) override {
    kinds_.Declare(options);
    DeclareDimensions(options, "What a row stands for (default site)", options_.by);
    options.Seconds("--older", "List only what is at least this old at the end", older_ns_);
    options.Each("--suppressions", "FILE",
                 "Count apart what matches a rule in FILE, such as site:d_alloc or cache:dentry",
                 [this](const std::string& path) { suppression_files_.push_back(path); });
    options.Flag("--lines", "Give the source file and line of each call site", options_.lines);
    options.Flag("--suspects", "Only the suspects, with all their rows; CSV has them only so",
                 only_suspects_);
    DeclareTextRows(options, options_.text_rows);
  }

  int Show(Replay& replay) override {
    options_.kinds = kinds_.Or();
    options_.older_ns = older_ns_.value_or(0);
    for (const std::string& path : suppression_files_) {
      options_.suppressions.Parse(ReadTextInput(path), path);
    }
    Report report = MakeLeaksReport(replay, options_);
    if (only_suspects_) {
      report.KeepOnly("suspects");
      report.tables.front().text_rows.reset();
    }
    return Print(std::move(report), replay);
  }

  LeaksOptions options_;
  KindChoice kinds_;
  bool only_suspects_ = false;
  std::optional<uint64_t> older_ns_;
  std::vector<std::string> suppression_files_;
};

const bool kLeaksRegistered =
    Register<LeaksCommand>({"leaks", 50, "[FILE...]",
                            "Whose memory is growing, and all that is still allocated at the end",
                            "kmem-report leaks capture.kmem\n"
                            "kmem-report leaks --older 10 --by stack --owner-module my_driver\n"
                            "kmem-report leaks --suppressions known.supp --json"});

}  // namespace
}  // namespace kmem
