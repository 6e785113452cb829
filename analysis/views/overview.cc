#include "kmem/analysis/views/overview.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/views/capture_facts.h"
#include "kmem/analysis/views/kind_summary.h"
#include "kmem/analysis/views/page_orders.h"
#include "kmem/analysis/views/suspect_finder.h"
#include "kmem/analysis/views/trust.h"
#include "kmem/analysis/views/usage.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kOverviewRows = 5;

std::optional<std::string> TargetInOneLine(const Target& target) {
  std::string text;
  const auto add = [&text](const std::optional<std::string>& part) {
    if (part) text += (text.empty() ? "" : ", ") + *part;
  };
  add(target.hostname);
  if (target.release) add("Linux " + *target.release);
  add(target.arch);
  add(WordDescription(target));
  if (const size_t cpus = target.cpus.size(); cpus != 0) {
    add(fmt::format("{} CPU{}", cpus, cpus == 1 ? "" : "s"));
  }
  if (text.empty()) return std::nullopt;
  return text;
}

std::string KindInOneLine(const KindTotals& totals, bool sizes_known, uint64_t carried) {
  std::string text = fmt::format("{} allocations", totals.allocations);
  if (sizes_known) text += " of " + FormatSize(totals.bytes_allocated);
  text += fmt::format(", {} outstanding", sizes_known ? FormatSize(totals.bytes_outstanding)
                                                      : std::to_string(totals.outstanding));
  if (carried != 0) text += fmt::format(" and {} from earlier segments", FormatSize(carried));
  if (totals.bytes_wasted != 0) text += fmt::format(", {} wasted", FormatSize(totals.bytes_wasted));
  if (totals.failures != 0) text += fmt::format(", {} FAILED", totals.failures);
  return text;
}

Table OverviewHeading(Replay& replay, const LifetimeTotals& totals) {
  Capture& capture = replay.capture();
  const Facts& facts = capture.facts();
  const std::optional<TimeRange> span = replay.time_span();
  const std::optional<std::string> scope = ScopeDescription(facts.recording.scope);

  Table table{.path = ".", .title = "Overview"};
  table.AddField({"", "Target"}, TargetInOneLine(facts.target));
  if (scope) table.AddField({"", "Scope"}, scope);
  table.AddField({"duration_ns", "Duration", Unit::kDuration},
                 span ? Value(span->last_ns - span->first_ns) : Value());
  std::string events = fmt::format("{}{}", capture.Totals().total(),
                                   replay.filter().NarrowsAnything() ? " before filters" : "");
  if (capture.has_loss()) events += fmt::format(", {} lost", LossDescription(capture));
  if (!capture.complete()) events += "; the capture is cut or damaged, so some may be missing";
  if (capture.complete() && !capture.has_loss()) events += ", none lost";
  table.AddField({"", "Events"}, events);
  for (const KindInfo& info : kKinds) {
    if (!replay.Recorded(info.kind)) continue;
    const bool sizes_known = !BytesCell(facts.target, info.kind, 0).is_null();
    table.AddField({"", info.title}, KindInOneLine(totals[info.kind], sizes_known,
                                                   CarriedBytes(totals.ledger, info.kind)));
  }
  table.AddField({"complete", ""}, capture.complete());
  return table;
}

Table MostWasteful(UsageRows rows, const Catalog& catalog) {
  std::erase_if(rows, [](const UsageRow& row) { return row.bytes_wasted == 0; });
  SortUsage(rows, std::array{UsageKey::kWaste}, catalog);
  Table table{
      .path = "slab.most_wasted",
      .title = rows.empty() ? "" : "Slab sites that waste most (allocated but not requested)",
      .columns = {{"bytes_wasted", "Wasted", Unit::kBytes},
                  {"waste_percent", "Frag", Unit::kPercent},
                  {"hits", "Hits"}},
      .text_rows = kOverviewRows};
  AddSiteColumns(table.columns);
  for (const UsageRow& row : rows) {
    table.rows.push_back(
        {row.bytes_wasted, Percent(row.bytes_wasted, row.bytes_allocated), row.hits});
    AddSiteCells(table.rows.back(), catalog.site(catalog.origin(row.origin).site));
  }
  return table;
}

Table MostOutstanding(const LifetimeTotals& totals, const KindInfo& info, Replay& replay) {
  const Catalog& catalog = replay.catalog();
  UsageRows rows =
      CallerUsage(replay, totals.ledger, info.kind, UsageScope::kOutstanding, /*as_perf=*/false);
  SortUsage(rows, std::array{UsageKey::kBytes, UsageKey::kHits}, catalog);

  Table table{.path = fmt::format("{}.most_outstanding", info.key),
              .columns = {{"bytes", "Outstanding", Unit::kBytes}, {"objects", info.count_title}},
              .text_rows = kOverviewRows};
  if (!rows.empty())
    table.title = fmt::format("{} sites that hold most at the end", info.adjective);
  AddSiteColumns(table.columns);
  for (const UsageRow& row : rows) {
    table.rows.push_back({BytesCell(replay.target(), info.kind, row.bytes_allocated), row.hits});
    AddSiteCells(table.rows.back(), catalog.site(catalog.origin(row.origin).site));
  }
  return table;
}

Table OverviewEventCounts(Capture& capture) {
  Table table{.title = "No allocations were recorded; the events are",
              .columns = {{"", "Count"}, {"", "Event"}}};
  for (const auto& [name, count] : EventCountsByName(capture)) table.rows.push_back({count, name});
  return table;
}

bool HoldsDataAddresses(const Capture& capture) {
  const std::vector<Schema>& schemas = capture.schemas().all();
  return std::any_of(schemas.begin(), schemas.end(), [](const Schema& schema) {
    return !schema.is_tracepoint && schema.FieldIndex("addr");
  });
}

Table ViewsToRunNext(Replay& replay, const LifetimeTotals& totals) {
  Table table{.title = "Next, run kmem-report on this file with"};
  const auto suggest = [&table](bool useful, const char* view, const char* why) {
    if (useful) table.AddField({"", view}, why);
  };
  const bool any = totals.Sum(&KindTotals::allocations) != 0;
  suggest(!replay.capture().complete(), "verify", "what is damaged");
  suggest(totals.Sum(&KindTotals::failures) != 0, "check", "the failed allocations");
  suggest(totals.Sum(&KindTotals::outstanding) != 0 || replay.carried_since_ns(), "leaks",
          "what is outstanding, and how far to trust it");
  suggest(totals[Kind::kSlab].allocations != 0, "stat --slab --caller -s waste",
          "every slab call site");
  suggest(totals[Kind::kPage].allocations != 0, "stat --page --caller", "every page call site");
  suggest(HoldsDataAddresses(replay.capture()), "mem", "the data that the samples touched");
  suggest(!any, "script", "every event");
  suggest(!any, "info", "how it was recorded");
  return table;
}

}  // namespace

Report MakeOverviewReport(Replay& replay) {
  SuspectFinder finder(replay);
  const LifetimeTotals totals = replay.Run({&finder.levels()}, Levels::Needs(KindSet()));
  Report report = MakeOverviewReport(replay, totals);
  report.tables.insert(report.tables.begin() + 1,
                       SuspectsTable(finder.Find(totals.ledger), kOverviewRows));
  return report;
}

Report MakeOverviewReport(Replay& replay, const LifetimeTotals& totals) {
  const Catalog& catalog = replay.catalog();
  const Target& target = replay.target();
  const UsageRows pages = CallerUsage(replay, totals.ledger, Kind::kPage, UsageScope::kAll);

  Report report;
  std::vector<Table>& tables = report.tables;
  tables = {OverviewHeading(replay, totals), TargetRecord(target), EventsRecord(replay.capture())};
  const std::vector<Kind> kinds = replay.Shown().List();
  for (const Kind kind : kinds) tables.push_back(SummaryRecord(replay, totals, kind));
  tables.push_back(
      MostWasteful(CallerUsage(replay, totals.ledger, Kind::kSlab, UsageScope::kAll), catalog));
  bool any_recorded = false;
  for (const Kind kind : kinds) {
    tables.push_back(MostOutstanding(totals, InfoOf(kind), replay));
    NoteUnseenFrees(replay, kind, report.notices);
    any_recorded = any_recorded || replay.Recorded(kind);
  }
  tables.push_back(PageOrderRows(pages, catalog, target));
  if (!pages.empty()) tables.push_back(PageOrderMatrix(pages, catalog, target));
  if (!any_recorded) tables.push_back(OverviewEventCounts(replay.capture()));
  tables.push_back(ViewsToRunNext(replay, totals));
  return report;
}

}  // namespace kmem
