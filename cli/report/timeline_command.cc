#include "kmem/analysis/views/timeline.h"
#include "kmem/cli/report/memory_options.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

class TimelineCommand : public View {
  void DeclareOwn(Options& options) override {
    kinds_.Declare(options);
    options.Each("--points", "N", "Divide the time into N intervals (default 20)",
                 [this](const std::string& value) {
                   options_.points = ParseNumberWithin(value, 1, kMostTimelinePoints);
                 });
    options.Seconds("--interval", "Divide the time into intervals of this length",
                    options_.interval_ns);
    DeclareDimensions(options, "How to name those who held the peak (default site)", options_.by);
    DeclareTextRows(options, options_.text_rows);
  }

  bool WantsOutstanding() const override { return true; }

  int Show(Replay& replay) override {
    if (options_.interval_ns == 0) throw UsageError("--interval must be more than 0");
    options_.kinds = kinds_.Or();
    return Print(MakeTimelineReport(replay, options_), replay);
  }

  TimelineOptions options_;
  KindChoice kinds_;
};

const bool kTimelineRegistered = Register<TimelineCommand>(
    {"timeline", 70, "[FILE...]", "Outstanding bytes over time, the peak, and who held it",
     "kmem-report timeline capture.kmem\n"
     "kmem-report timeline --slab --by cache\n"
     "kmem-report timeline --interval 0.1 --csv"});

}  // namespace
}  // namespace kmem
