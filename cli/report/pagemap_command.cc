#include "kmem/analysis/views/pagemap.h"
#include "kmem/cli/report/memory_options.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

class PagemapCommand : public View {
  void DeclareOwn(Options& options) override {
    DeclarePageblockOptions(options, options_);
    DeclareTextRows(options, options_.text_rows);
  }

  int Show(Replay& replay) override { return Print(MakePagemapReport(replay, options_), replay); }

  PagemapOptions options_;
};

const bool kPagemapRegistered = Register<PagemapCommand>(
    {"pagemap", 90, "[FILE...]",
     "Physical memory by pageblock: who pins it, fallbacks and failed allocations",
     "kmem-report pagemap capture.kmem\n"
     "kmem-report pagemap --sparse 5 --json"});

}  // namespace
}  // namespace kmem
