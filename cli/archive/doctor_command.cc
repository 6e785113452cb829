#include <array>
#include <cstdio>

#include "kmem/cli/archive/probe_option.h"
#include "kmem/cli/common/command.h"
#include "kmem/cli/render/render.h"
#include "kmem/writer/live/diagnosis.h"

namespace kmem {
namespace {

Report MakeDoctorReport(const Diagnosis& diagnosis) {
  constexpr std::array kStatusNames = {"ok", "limited", "missing"};
  Table checks{.path = "checks",
               .columns = {{"name", ""}, {"status", ""}, {"detail", ""}, {"remedy", ""}}};
  // People get records, whose long lines are not cut to fit the terminal as a table's cells are.
  Table found{.title = "What this kernel allows"};
  Table remedies{.title = "Remedies"};
  for (const KernelCheck& check : diagnosis.checks) {
    const std::string status = kStatusNames[static_cast<size_t>(check.status)];
    checks.rows.push_back({check.name, status, check.detail, check.remedy});
    found.AddField({"", check.name}, status + ": " + check.detail);
    if (check.remedy) remedies.AddField({"", check.name}, *check.remedy);
  }
  Table verdict{.path = ".", .title = "Verdict"};
  verdict.AddField({"can_record", "can record"}, diagnosis.backend.has_value());
  verdict.AddField({"backend", diagnosis.backend ? "backend" : ""}, diagnosis.backend);

  Report report{.tables = {std::move(checks), std::move(found)}};
  if (!remedies.rows.empty()) report.tables.push_back(std::move(remedies));
  report.tables.push_back(std::move(verdict));
  return report;
}

class DoctorCommand : public Command {
 public:
  void Declare(Options& options) override {
    options.Flag("--json", "Print JSON", json_);
    probe_option_.Declare(options);
  }

  int Run(const std::vector<std::string>& operands) override {
    if (!operands.empty()) throw UsageError("doctor takes no operands; leave out " + operands[0]);
    const Diagnosis diagnosis = DiagnoseKernel(probe_option_.allows_probes());
    Render(MakeDoctorReport(diagnosis), json_ ? OutputFormat::kJson : OutputFormat::kText, stdout);
    return diagnosis.backend ? kExitDone : kExitFailed;
  }

 private:
  bool json_ = false;
  ProbeOption probe_option_;
};

const bool kDoctorRegistered = Register<DoctorCommand>({
    .name = "doctor",
    .rank = 90,
    .operands = "",
    .summary = "Show what this kernel allows, and how to close each gap",
    .examples = "kmem-archive doctor\n"
                "kmem-archive doctor --json",
});

}  // namespace
}  // namespace kmem
