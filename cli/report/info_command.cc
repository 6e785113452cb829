#include "kmem/analysis/views/info.h"
#include "kmem/cli/render/csv_renderer.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

class InfoCommand : public View {
  int Show(Replay& replay) override {
    Report report = MakeInfoReport(replay.capture());
    // Its small tables have nothing in common, so one list of keys and values serves best.
    if (format() == OutputFormat::kCsv) FoldRowsIntoRecords(report);
    return Print(std::move(report), replay);
  }
};

const bool kInfoRegistered = Register<InfoCommand>(
    {"info", 20, "[FILE...]", "Show the target, the recording and what the file holds",
     "kmem-report info capture.kmem\n"
     "kmem-report info --json capture.kmem"});

}  // namespace
}  // namespace kmem
