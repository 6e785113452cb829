#include "kmem/cli/report/script_writer.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

class ScriptCommand : public View {
  void DeclareOwn(Options& options) override {
    options.List("-e,--event", "NAME", "Only these events: kmalloc, kmem:mm_page_*",
                 options_.choice.events);
    options.Flag("--other-tasks", "Also the events of tasks outside the recording's scope",
                 options_.choice.other_tasks);
    options.Each("-G,--no-stacks", "", "Leave out the stacks",
                 [this](const std::string& /*value*/) { options_.stacks = false; });
    options.Flag("--whole-stacks", "Keep the user frames beyond the process's code", whole_stacks_);
    options.Flag("--lines", "Show source files and lines", options_.lines);
  }

  int Show(Replay& replay) override {
    options_.limit = limit();
    if (whole_stacks_) replay.catalog().KeepWholeStacks();
    Output output(stdout);
    for (const Notice& notice : WriteScript(replay, options_, format(), output)) {
      PrintDiagnostic(notice.message);
    }
    return format() == OutputFormat::kText ? ExitCode(replay.capture()) : PrintNotices(replay);
  }

  ScriptOptions options_;
  bool whole_stacks_ = false;
};

const bool kScriptRegistered = Register<ScriptCommand>(
    {"script", 45, "[FILE...]", "List every event, as the kernel's trace or as JSON lines",
     "kmem-report script capture.kmem\n"
     "kmem-report script --json -e mm_page_alloc capture.kmem\n"
     "kmem-report script --no-stacks --callsite 'ext4_*' capture.kmem"});

}  // namespace
}  // namespace kmem
