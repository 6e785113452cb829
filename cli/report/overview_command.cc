#include "kmem/analysis/views/account_report.h"
#include "kmem/analysis/views/overview.h"
#include "kmem/cli/common/open_capture.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

class OverviewCommand : public View {
  int Show(Replay& replay) override {
    if (IsWithoutEvents(replay.capture())) {
      return Print(MakeAccountReport(replay.capture(), {}), replay);
    }
    return Print(MakeOverviewReport(replay), replay);
  }
};

const bool kOverviewRegistered = Register<OverviewCommand>(
    {"overview", 10, "[FILE...]", "Show on one screen what to look at (the default)",
     "kmem-report\n"
     "kmem-report board.kmem --comm 'nginx*'"});

}  // namespace
}  // namespace kmem
