#include "kmem/analysis/views/callgraph.h"
#include "kmem/cli/report/graph_options.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

class CallgraphCommand : public View {
 protected:
  void DeclareOwn(Options& options) override {
    graph_.Declare(options);
    options.Flag("--callees", "Only the tree from the outermost callers to the call sites",
                 callees_);
    options.Flag("--callers", "Only the tree from the call sites to their callers", callers_);
    options.Each("--function", "PATTERN",
                 "Only stacks through this function, with the trees starting at it",
                 [this](const std::string& pattern) { options_.functions.push_back(pattern); });
    threshold_.Declare(options);
    options.Number("--depth", "N", "Fold what is more than N calls deep", options_.depth);
    options.Number("-l,--line", "N", "List only the first N functions", options_.limit);
    detail_.Declare(options);
  }

  int Show(Replay& replay) override {
    options_.kinds = graph_.Kinds(replay);
    options_.weight = graph_.weight();
    options_.full_stacks = graph_.full_stacks();
    options_.detail = detail_.detail();
    options_.callees = callees_ || !callers_;
    options_.callers = callers_ || !callees_;
    options_.threshold_percent = threshold_.Percent(format());
    return Print(MakeCallgraphReport(replay, options_), replay);
  }

 private:
  CallgraphOptions options_;
  GraphOptions graph_;
  FrameDetailOptions detail_;
  ThresholdOption threshold_;
  bool callees_ = false;
  bool callers_ = false;
};

const bool kCallgraphRegistered =
    Register<CallgraphCommand>({"callgraph", 80, "[FILE...]",
                                "Which chains of calls allocate, from user space into the kernel",
                                "kmem-report callgraph --page\n"
                                "kmem-report callgraph --weight outstanding --callers\n"
                                "kmem-report callgraph --function 'ext4_*' --threshold 0.5"});

}  // namespace
}  // namespace kmem
