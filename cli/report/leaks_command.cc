#include "kmem/analysis/views/leaks.h"
#include "kmem/cli/report/memory_options.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

class LeaksCommand : public View {
  void DeclareOwn(Options& options) override {
    kinds_.Declare(options);
    DeclareDimensions(options, "What a row stands for (default site)", options_.by);
    choice_.Declare(options);
    options.Flag("--lines", "Give the source file and line of each call site", options_.lines);
    options.Flag("--suspects", "Only the suspects, with all their rows; CSV has them only so",
                 only_suspects_);
    DeclareTextRows(options, options_.text_rows);
  }

  bool WantsOutstanding() const override { return true; }

  int Show(Replay& replay) override {
    options_.kinds = kinds_.Or();
    choice_.ApplyTo(options_);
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
  LeakChoice choice_;
};

const bool kLeaksRegistered =
    Register<LeaksCommand>({"leaks", 50, "[FILE...]",
                            "Whose memory is growing, and all that is still allocated at the end",
                            "kmem-report leaks capture.kmem\n"
                            "kmem-report leaks --older 10 --by stack --owner-module my_driver\n"
                            "kmem-report leaks --suppressions known.supp --json"});

}  // namespace
}  // namespace kmem
