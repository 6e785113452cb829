#include "kmem/cli/export/destination.h"
#include "kmem/cli/export/html.h"
#include "kmem/cli/export/html_data.h"
#include "kmem/cli/report/graph_options.h"
#include "kmem/cli/report/memory_options.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

bool ChangesFiguresOfPage(std::string_view option) {
  return option == "--older" || option == "--suppressions" || option == "--pageblock-order" ||
         option == "--sparse" || option == "--allocator" || option == "--page-size" ||
         option == "--limit";
}

class HtmlCommand : public View {
 public:
  int Run(const std::vector<std::string>& operands) override {
    for (const std::string& path : operands) options_.paths.Add(path);
    return View::Run(operands);
  }

 protected:
  void DeclareOwn(Options& options) override {
    options.Text("-o,--output", "FILE", "Write the page here (default: standard output)", path_);
    detail_.Declare(options);
    leaks_.Declare(options);
    DeclarePageblockOptions(options, options_.views.pagemap);
  }

  bool WantsOutstanding() const override { return true; }

  int Show(Replay& replay) override {
    if (format() != OutputFormat::kText) {
      throw UsageError("html writes only HTML; give --json or --csv to another view");
    }
    Destination destination(path_);
    if (destination.is_terminal()) throw UsageError("the page is for a browser; give -o FILE.html");
    leaks_.ApplyTo(options_.views.leaks);
    options_.detail = detail_.detail();
    options_.views.leaks.lines = options_.detail == FrameDetail::kLine;
    options_.owner_rule = owner_rule();
    options_.limit = limit();
    NoteGivenOptions();
    WriteHtml(HtmlData(replay, options_), destination.output());
    destination.Commit();
    return PrintNotices(replay);
  }

 private:
  void NoteGivenOptions() {
    for (const auto& [name, value, is_filter] : given_options()) {
      if (is_filter) {
        options_.filters.insert(options_.filters.end(), {name, value});
        continue;
      }
      if (name != "--output") options_.paths.Add(value);
      if (!ChangesFiguresOfPage(name)) continue;
      const std::string shown(name == "--suppressions" ? LocalPaths::LastName(value) : value);
      options_.choices.insert(options_.choices.end(), {name, shown});
    }
  }

  std::string path_ = "-";
  FrameDetailOptions detail_;
  LeakChoice leaks_;
  HtmlOptions options_;
};

const bool kHtmlRegistered = Register<HtmlCommand>(
    {"html", 170, "[FILE...]",
     "Write one offline page: suspects, balance sheet, timeline, flame graph and more",
     "kmem-report html capture.kmem -o report.html\n"
     "kmem-report html -k vmlinux --older 10 -o report.html capture.kmem\n"
     "kmem-report html --comm nginx --time 20,30 -o nginx.html capture.kmem"});

}  // namespace
}  // namespace kmem
