#include "kmem/analysis/views/account_report.h"
#include "kmem/cli/report/memory_options.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

class AccountCommand : public View {
  void DeclareOwn(Options& options) override {
    options.Each("-l,--line", "N", "Show N rows of each long table in text (default 10)",
                 [this](const std::string& value) {
                   options_.text_rows = static_cast<size_t>(ParseNumberWithin(value, 1, SIZE_MAX));
                 });
  }

  int Show(Replay& replay) override {
    options_.owner_rule = owner_rule();
    Report report = MakeAccountReport(replay.capture(), options_);
    if (filter().NarrowsAnything()) report.notices.push_back(UnusedFiltersNotice());
    return Print(std::move(report), replay);
  }

  AccountOptions options_;
};

const bool kAccountRegistered = Register<AccountCommand>(
    {"account", 14, "[FILE|DIR...]",
     "Where the memory is, from a snapshot or copies of /proc files, and what stands out",
     "kmem-report account snapshot.kmem\n"
     "kmem-report account meminfo.txt slabinfo.txt\n"
     "kmem-report account sosreport.tar.xz --json"});

}  // namespace
}  // namespace kmem
