#include "kmem/cli/report/script_writer.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/cli/render/escape.h"
#include "kmem/cli/render/text_renderer.h"
#include "kmem/cli/report/event_formatter.h"
#include "kmem/format/notice_kinds.h"

namespace kmem {
namespace {

// What text has between its events: notices as comments, and a mark at each loss.
class ScriptRemarks {
 public:
  ScriptRemarks(Replay& replay, std::string& out)
      : filter_(replay.filter()), losses_(replay.capture().history().losses()), out_(out) {}

  void AppendNoticeOnce(const Notice& notice) {
    if (!AddNotice(said_, notice)) return;
    out_ += "# " + EscapeForTerminal(NoticeText(notice)) + "\n";
  }

  void AppendLossesUntil(uint64_t time_ns) {
    for (; !losses_.empty() && losses_.front().time_ns <= time_ns; losses_ = losses_.subspan(1)) {
      const Loss& loss = losses_.front().loss;
      const bool cpu_known = loss.cpu != kUnknownCpu;
      if (!filter_.time.Contains(losses_.front().time_ns)) continue;
      if (cpu_known && !filter_.AcceptsCpu(loss.cpu)) continue;
      out_ += fmt::format("CPU:{} [LOST {}EVENTS]\n", cpu_known ? std::to_string(loss.cpu) : "?",
                          loss.count ? fmt::format("{} ", *loss.count) : "");
    }
  }

 private:
  const Filter& filter_;
  std::span<const History::TimedLoss> losses_;
  std::string& out_;
  std::vector<Notice> said_;
};

bool HasNoticeOfKind(const std::vector<Notice>& notices, std::string_view kind) {
  return std::any_of(notices.begin(), notices.end(),
                     [kind](const Notice& notice) { return notice.kind == kind; });
}

}  // namespace

std::vector<Notice> WriteScript(Replay& replay, const ScriptOptions& options, OutputFormat format,
                                Output& output) {
  std::string& text = output.text();
  EventExplainer explainer(replay);
  EventFormatter formatter(replay, options);
  ScriptRemarks remarks(replay, text);

  if (format == OutputFormat::kCsv) formatter.AppendCsvHeader(text);
  for (const Notice& notice : replay.capture().notices()) {
    if (format == OutputFormat::kText && IsWarning(notice)) remarks.AppendNoticeOnce(notice);
  }

  bool saw_page = false;
  uint64_t left = options.limit.value_or(UINT64_MAX);
  ForEachChosenEvent(replay, options.choice, [&](const Batch& batch, const Event& event) {
    if (left == 0) return false;
    --left;
    const EventDetails details = explainer.Explain(batch, event);
    saw_page = saw_page || details.page;
    if (format == OutputFormat::kText) {
      remarks.AppendLossesUntil(event.time_ns);
      formatter.AppendText(text, batch, event, details);
    } else if (format == OutputFormat::kJson) {
      formatter.AppendJsonLine(text, batch, event, details);
    } else {
      formatter.AppendCsv(text, batch, event, details);
    }
    output.FlushIfFull();
    return !output.closed();
  });

  std::vector<Notice> own;
  const Notice no_layout = MissingPageLayoutNotice();
  if (saw_page && !replay.capture().page_layout() &&
      !HasNoticeOfKind(replay.notices(), no_layout.kind)) {
    own.push_back(no_layout);
  }
  if (format == OutputFormat::kText) {
    if (left != 0) remarks.AppendLossesUntil(UINT64_MAX);
    for (const Notice& notice : own) remarks.AppendNoticeOnce(notice);
    for (const Notice& notice : replay.notices()) remarks.AppendNoticeOnce(notice);
    own.clear();
  }
  output.Flush();
  return own;
}

}  // namespace kmem
