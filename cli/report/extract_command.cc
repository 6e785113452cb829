#include "kmem/analysis/views/extract.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

class ExtractCommand : public View {
  void DeclareOwn(Options& options) override {
    options.Text("-o,--output", "DIR", "Where to write (default: symfs)", options_.directory);
    options.Choice("--layout", {"symfs", "build-id", "both"},
                   "By path on the target, by build-id, or both (the default)", layout_);
  }

  int Show(Replay& replay) override {
    options_.by_path = layout_ != "build-id";
    options_.by_build_id = layout_ != "symfs";
    return Print(MakeExtractReport(replay, options_), replay);
  }

  ExtractOptions options_;
  std::string layout_ = "both";
};

const bool kExtractRegistered = Register<ExtractCommand>(
    {"extract", 160, "[FILE...]", "Write out the stored binaries for gdb, perf and other tools",
     "kmem-report extract capture.kmem -o symfs\n"
     "kmem-report extract capture.kmem -o debug --layout build-id"});

}  // namespace
}  // namespace kmem
