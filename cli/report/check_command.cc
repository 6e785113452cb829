#include "kmem/analysis/views/check.h"
#include "kmem/cli/report/memory_options.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

class CheckCommand : public View {
  void DeclareOwn(Options& options) override {
    options.List("--bulk-cache", "NAME", "This cache too allocates in bulk, with no event",
                 options_.bulk_caches);
    DeclareTextRows(options, options_.text_rows);
  }

  int Show(Replay& replay) override {
    CheckResult result = MakeCheckReport(replay, options_);
    const int code = Print(std::move(result.report), replay);
    return code == kExitDone && result.errors != 0 ? kExitFailed : code;
  }

  CheckOptions options_;
};

const bool kCheckRegistered =
    Register<CheckCommand>({"check", 110, "[FILE...]",
                            "Look for wrong and repeated frees; exit with 1 if there are errors",
                            "kmem-report check capture.kmem\n"
                            "kmem-report check --bulk-cache my_requests --json"});

}  // namespace
}  // namespace kmem
