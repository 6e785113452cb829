#include <fmt/core.h>

#include <algorithm>

#include "kmem/analysis/views/oom_logs.h"
#include "kmem/cli/report/oom_inputs.h"
#include "kmem/cli/report/oom_printer.h"
#include "kmem/cli/report/oom_suspects.h"
#include "kmem/cli/report/view.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

class OomCommand : public View {
 public:
  int Run(const std::vector<std::string>& operands) override {
    if (filter().NarrowsOrigins() || !filter().cpus.empty() || !filter().cgroups.empty()) {
      throw UsageError("only --time, --pid, --comm and --incident choose incidents");
    }
    OomPrinter printer(format(), limit(), !numbers_.empty());
    OomSuspects suspects([this](const std::vector<std::string>& paths) { return Open(paths); },
                         [this](Capture& capture, uint64_t time_ns) {
                           until_.time.last_ns = time_ns;
                           return MakeReplay(capture);
                         });
    uint64_t found = 0;
    uint64_t chosen = 0;
    OomLogs logs([&](const Incident& incident, uint64_t number) {
      found = number;
      if (!IsChosen(incident, number)) return;
      ++chosen;
      const bool has_room = format() != OutputFormat::kCsv && chosen <= limit().value_or(chosen);
      printer.Add(incident, number, has_room ? suspects.Find(incident) : std::nullopt);
    });
    OomInputs inputs = ReadOomInputs(InputPaths(operands), logs,
                                     std::bind_front(&OomSuspects::SetRecording, &suspects));
    std::vector<Notice>& notices = inputs.notices;
    for (const Notice& notice : logs.notices()) notices.push_back(notice);
    suspects.AddNotices(notices);
    if (chosen < found) {
      notices.push_back({"incidents_filtered",
                         fmt::format("the options chose {} of {} incidents", chosen, found)});
    }
    printer.Finish(notices);
    return inputs.damaged ? kExitDamaged : kExitDone;
  }

 protected:
  void DeclareOwn(Options& options) override {
    options.Each(
        "--incident", "N,...", "Only these incidents, each in full; the first is 1",
        [this](const std::string& text) {
          for (const std::string_view item : Split(text, ',')) {
            numbers_.push_back(ParseDecimal(Trim(item)).value_or(0));
            if (numbers_.back() == 0) {
              throw UsageError(fmt::format("\"{}\" is not a list of numbers from 1", text));
            }
          }
        });
  }

  int Show(Replay& /*replay*/) override { return kExitFailed; }  // Run does not call it.
  Filter ReplayFilter() const override { return until_; }

 private:
  // A task is chosen as the one that asked, or as the victim.
  bool IsChosen(const Incident& incident, uint64_t number) const {
    const auto any = [](const auto& wanted, const auto& test) {
      return wanted.empty() || std::any_of(wanted.begin(), wanted.end(), test);
    };
    const std::optional<IncidentVictim>& victim = incident.victim;
    const TimeRange& time = filter().time;
    const bool any_time = time.first_ns == 0 && time.last_ns == UINT64_MAX;
    return (any_time || (incident.time_ns && time.Contains(*incident.time_ns))) &&
           any(numbers_, [&](uint64_t each) { return each == number; }) &&
           any(filter().pids,
               [&](int32_t pid) {
                 return incident.pid == pid || (victim && victim->pid == pid);
               }) &&
           any(filter().comms, [&](const std::string& pattern) {
             return (incident.comm && GlobMatch(pattern, *incident.comm)) ||
                    (victim && GlobMatch(pattern, victim->comm));
           });
  }

  std::vector<uint64_t> numbers_;
  Filter until_;  // The user's filter chooses incidents, and not their suspects.
};

const bool kOomRegistered = Register<OomCommand>(
    {"oom", 16, "[FILE|DIR...]",
     "Why memory ran out: each OOM kill and failed allocation of a kernel log or a capture",
     "dmesg | kmem-report oom -\n"
     "kmem-report oom /var/log/kern.log.1 /var/log/kern.log --incident 3"});

}  // namespace
}  // namespace kmem
