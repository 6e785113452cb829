#include "kmem/cli/export/destination.h"
#include "kmem/cli/export/html.h"
#include "kmem/cli/export/html_data.h"
#include "kmem/cli/report/graph_options.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

class HtmlCommand : public View {
 protected:
  void DeclareOwn(Options& options) override {
    options.Text("-o,--output", "FILE", "Write the page here (default: standard output)", path_);
    detail_.Declare(options);
  }

  int Show(Replay& replay) override {
    if (format() != OutputFormat::kText) {
      throw UsageError("html writes only HTML; give --json or --csv to another view");
    }
    Destination destination(path_);
    if (destination.is_terminal()) throw UsageError("the page is for a browser; give -o FILE.html");
    FrameTable frames(replay, detail_.detail());
    Dashboard dashboard = MakeDashboard(replay, frames);
    for (Report* report : dashboard.Reports()) report->Limit(limit());
    WriteHtml(HtmlData(dashboard, frames, replay), destination.output());
    destination.Commit();
    return PrintNotices(replay);
  }

 private:
  std::string path_ = "-";
  FrameDetailOptions detail_;
};

const bool kHtmlRegistered = Register<HtmlCommand>(
    {"html", 170, "[FILE...]",
     "Write one offline page: flame graph, timeline, memory map and tables",
     "kmem-report html capture.kmem -o report.html\n"
     "kmem-report html --comm nginx --time 20,30 -o nginx.html capture.kmem"});

}  // namespace
}  // namespace kmem
