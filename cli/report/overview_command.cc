#include "kmem/analysis/views/account_report.h"
#include "kmem/analysis/views/overview.h"
#include "kmem/cli/common/open_capture.h"
#include "kmem/cli/report/oom_inputs.h"
#include "kmem/cli/report/oom_printer.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

// The view that suits the file: this one for events, else `account`, or `oom` for a kernel log.
class OverviewCommand : public View {
 public:
  int Run(const std::vector<std::string>& operands) override {
    try {
      return View::Run(operands);
    } catch (const KernelLogGiven& given) {
      const std::vector<std::string> paths = InputPaths(operands);
      return ShowIncidents([&](OomLogs& logs) {
        if (paths.size() > 1) return ReadOomInputs(paths, logs);
        logs.Read(std::move(given.log->file));
        const std::optional<Notice>& damage = given.log->damage;
        return damage ? OomInputs{{*damage}, true} : OomInputs{};
      });
    }
  }

 private:
  bool WantsOutstanding() const override { return true; }

  int Show(Replay& replay) override {
    Capture& capture = replay.capture();
    if (!IsWithoutEvents(capture)) return Print(MakeOverviewReport(replay), replay);
    const AccountOptions options{.owner_rule = owner_rule()};
    if (const auto history = ReadAccountHistory(capture, options.owner_rule)) {
      return Print(MakeAccountReport(*history, options.text_rows), replay);
    }
    if (!capture.has_imported_files()) return Print(MakeOverviewReport(replay), replay);
    return ShowIncidents([&](OomLogs& logs) {
      logs.Read({&capture, 1});
      return OomInputs{capture.notices(), !capture.complete()};
    });
  }

  int ShowIncidents(const std::function<OomInputs(OomLogs&)>& read) const {
    OomPrinter printer(format(), limit(), false);
    OomLogs logs([&](const Incident& incident, uint64_t number) { printer.Add(incident, number); });
    OomInputs inputs = read(logs);
    for (const Notice& notice : logs.notices()) inputs.notices.push_back(notice);
    printer.Finish(inputs.notices);
    return inputs.damaged ? kExitDamaged : kExitDone;
  }
};

const bool kOverviewRegistered = Register<OverviewCommand>(
    {"overview", 10, "[FILE...]", "Show on one screen what to look at (the default)",
     "kmem-report\n"
     "kmem-report board.kmem --comm 'nginx*'"});

}  // namespace
}  // namespace kmem
