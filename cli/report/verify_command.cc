#include "kmem/analysis/views/verify.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

class VerifyCommand : public View {
  int Show(Replay& replay) override { return Print(MakeVerifyReport(replay.capture()), replay); }
};

const bool kVerifyRegistered = Register<VerifyCommand>(
    {"verify", 30, "[FILE...]", "Check every member of a capture, and name those that are bad",
     "kmem-report verify capture.kmem"});

}  // namespace
}  // namespace kmem
