#include "kmem/cli/export/html_data.h"

#include <algorithm>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/views/account_report.h"
#include "kmem/cli/export/html_account.h"
#include "kmem/cli/export/html_flames.h"
#include "kmem/cli/export/html_map.h"
#include "kmem/cli/export/html_suspects.h"
#include "kmem/cli/export/html_table.h"
#include "kmem/cli/export/html_text.h"
#include "kmem/cli/export/html_timeline.h"
#include "kmem/format/notice_kinds.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

using TableChoice = bool (*)(const Table& table);

Value HtmlTables(const Report& report, TableChoice wanted = nullptr) {
  Value::List tables;
  for (const Table& table : report.tables) {
    if (!table.title.empty() && (wanted == nullptr || wanted(table))) {
      tables.push_back(HtmlTable(table));
    }
  }
  return tables;
}

// By the view that prints them. What the page draws, or has in full elsewhere, is left out.
Value::Object HtmlTablesOfEvents(const Dashboard& dashboard) {
  const TableChoice heading_and_waste = [](const Table& table) {
    return table.path == "." || table.path == "slab.most_wasted";
  };
  const TableChoice not_suspects = [](const Table& table) {
    return !table.is_of_suspects || (!table.path.empty() && table.path != "suspects");
  };
  const TableChoice not_points = [](const Table& table) { return table.path != "points"; };
  const TableChoice not_letters = [](const Table& table) { return !table.is_picture; };
  return {{"overview", HtmlTables(dashboard.overview, heading_and_waste)},
          {"leaks", HtmlTables(dashboard.outstanding, not_suspects)},
          {"timeline", HtmlTables(dashboard.timeline, not_points)},
          {"pagemap", HtmlTables(dashboard.pages, not_letters)},
          {"stat", HtmlTables(dashboard.callers)},
          {"caches", HtmlTables(dashboard.caches)}};
}

Value HtmlKinds(const Replay& replay) {
  Value::List kinds;
  for (const Kind kind : replay.Shown().List()) {
    const KindInfo& info = InfoOf(kind);
    kinds.emplace_back(Value::Object{{"key", info.key},
                                     {"title", info.title},
                                     {"things", info.things},
                                     {"unit", info.unit},
                                     {"recorded", replay.Recorded(kind)},
                                     {"sized", !BytesCell(replay.target(), kind, 0).is_null()}});
  }
  return kinds;
}

Value HtmlNotices(const std::vector<Notice>& notices, const LocalPaths& paths) {
  Value::List list;
  for (const Notice& notice : notices) {
    list.emplace_back(Value::Object{{"kind", HtmlName(notice.kind)},
                                    {"message", HtmlProse(paths.Hide(notice.message))},
                                    {"warning", IsWarning(notice)}});
  }
  return list;
}

// Replays, and sets `notices` to those of the capture and the views.
Value::Object HtmlOfEvents(Replay& replay, HtmlOptions& options, std::vector<Notice>& notices) {
  HtmlSuspects suspects(replay);
  options.views.leaks.on_suspects = [&suspects](const auto& found, const auto& ledger,
                                                const auto& amounts, auto& levels) {
    suspects.Study(found, ledger, amounts, levels);
  };
  FrameTable frames(replay, options.detail);
  Dashboard dashboard = MakeDashboard(replay, frames, options.views);
  for (Report* report : dashboard.Reports()) report->Limit(options.limit);
  // Loss and damage come before what follows from them.
  notices = replay.capture().notices();
  for (const Notice& notice : dashboard.notices) AddNotice(notices, notice);
  const std::vector<Table>& tables = dashboard.outstanding.tables;
  const auto table = std::find_if(tables.begin(), tables.end(),
                                  [](const Table& one) { return one.path == "suspects"; });
  return {{"tables", HtmlTablesOfEvents(dashboard)},
          {"kinds", HtmlKinds(replay)},
          {"suspects", suspects.Data(table != tables.end() ? *table : Table())},
          {"flames", HtmlFlames(dashboard.flames, frames, replay.catalog())},
          {"timeline", HtmlTimeline(dashboard.series, replay)},
          {"map", HtmlMap(dashboard.map, replay.catalog())}};
}

}  // namespace

Value HtmlData(Replay& replay, HtmlOptions options) {
  Capture& capture = replay.capture();
  HtmlAccount account = ReadHtmlAccount(capture, options.owner_rule);
  account.report.Limit(options.limit);
  std::vector<Notice> notices = capture.notices();
  Value events = account.is_all ? Value() : HtmlOfEvents(replay, options, notices);
  for (const Notice& notice : account.report.notices) AddNotice(notices, notice);
  if (!account.report.tables.empty() && replay.filter().NarrowsAnything()) {
    notices.push_back(UnusedFiltersNotice());
  }
  // A list in braces would copy all that the page holds.
  Value::Object data{{"title", HtmlName(LocalPaths::LastName(capture.name()))},
                     {"filters", HtmlProse(ShellWords(options.filters))},
                     {"choices", HtmlProse(ShellWords(options.choices))},
                     {"notices", HtmlNotices(notices, options.paths)},
                     {"sheets", account.sheets},
                     {"account", HtmlTables(account.report)}};
  data.emplace_back("events", std::move(events));
  return data;
}

}  // namespace kmem
