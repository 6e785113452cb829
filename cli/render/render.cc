#include "kmem/cli/render/render.h"

#include "kmem/cli/render/csv_renderer.h"
#include "kmem/cli/render/escape.h"
#include "kmem/cli/render/json_renderer.h"
#include "kmem/cli/render/output.h"
#include "kmem/cli/render/text_renderer.h"

namespace kmem {

void Render(const Report& report, OutputFormat format, std::FILE* out) {
  Output output(out);
  switch (format) {
    case OutputFormat::kText:
      RenderText(report, TerminalWidth(out), output);
      break;
    case OutputFormat::kJson:
      RenderJson(report, output);
      break;
    case OutputFormat::kCsv:
      RenderCsv(report, output);
      break;
  }
  output.Flush();
  if (format != OutputFormat::kCsv) return;
  for (const Notice& notice : report.notices) {
    static_cast<void>(std::fputs((EscapeForTerminal(NoticeText(notice)) + "\n").c_str(), stderr));
  }
}

}  // namespace kmem
