#include "kmem/analysis/views/overview.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/views/allocator_summary.h"
#include "kmem/analysis/views/capture_facts.h"
#include "kmem/analysis/views/page_orders.h"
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

std::string AllocatorInOneLine(const AllocatorTotals& totals, bool sizes_known) {
  std::string text = fmt::format("{} allocations", totals.allocations);
  if (sizes_known) text += " of " + FormatSize(totals.bytes_allocated);
  text += fmt::format(", {} outstanding", sizes_known ? FormatSize(totals.bytes_outstanding)
                                                      : std::to_string(totals.outstanding));
  if (totals.bytes_allocated > totals.bytes_requested) {
    text += fmt::format(", {} wasted", FormatSize(totals.bytes_allocated - totals.bytes_requested));
  }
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
  table.AddField({"", "Events"},
                 fmt::format("{}{}, {} lost", capture.Totals().total(),
                             replay.filter().NarrowsAnything() ? " before filters" : "",
                             capture.has_loss() ? LossDescription(capture) : "none"));
  if (replay.Recorded(Allocator::kSlab)) {
    table.AddField({"", "Slab"}, AllocatorInOneLine(totals.slab, true));
  }
  if (replay.Recorded(Allocator::kPage)) {
    table.AddField({"", "Pages"},
                   AllocatorInOneLine(totals.page, facts.target.page_size.has_value()));
  }
  table.AddField({"complete", ""}, capture.complete());
  return table;
}

Table MostWasteful(std::vector<UsageRow> rows, const Catalog& catalog) {
  std::erase_if(rows, [](const UsageRow& row) { return row.usage.bytes_wasted() <= 0; });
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
    table.rows.push_back({row.usage.bytes_wasted(), row.usage.waste_percent(), row.usage.hits});
    AddSiteCells(table.rows.back(), catalog.site(catalog.origin(row.origin).site));
  }
  return table;
}

std::vector<UsageRow> MergeUsageBySite(const std::vector<UsageRow>& rows, const Catalog& catalog) {
  std::map<SiteId, size_t> positions;
  std::vector<UsageRow> merged;
  for (const UsageRow& row : rows) {
    const auto [at, added] = positions.try_emplace(catalog.origin(row.origin).site, merged.size());
    if (added) merged.push_back({.origin = row.origin});
    merged[at->second].usage.Add(row.usage);
  }
  return merged;
}

Table MostOutstanding(const LifetimeTotals& totals, Allocator allocator, Replay& replay) {
  const Catalog& catalog = replay.catalog();
  const bool slab = allocator == Allocator::kSlab;
  std::vector<UsageRow> rows =
      MergeUsageBySite(CallerUsage(totals, catalog, allocator, UsageScope::kOutstanding), catalog);
  SortUsage(rows, std::array{UsageKey::kBytes, UsageKey::kHits}, catalog);

  Table table{
      .path = slab ? "slab.most_outstanding" : "page.most_outstanding",
      .columns = {{"bytes", "Outstanding", Unit::kBytes}, {"objects", slab ? "Objects" : "Blocks"}},
      .text_rows = kOverviewRows};
  if (!rows.empty()) {
    table.title = fmt::format("{} sites that hold most at the end", slab ? "Slab" : "Page");
  }
  AddSiteColumns(table.columns);
  const Target& target = replay.capture().facts().target;
  for (const UsageRow& row : rows) {
    const uint64_t bytes = row.usage.bytes_allocated;
    table.rows.push_back({slab ? Value(bytes) : PageBytesCell(target, bytes), row.usage.hits});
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
  const bool any = totals.slab.allocations + totals.page.allocations != 0;
  suggest(!replay.capture().complete(), "verify", "what is damaged");
  suggest(totals.slab.failures + totals.page.failures != 0, "check", "the failed allocations");
  suggest(totals.slab.outstanding + totals.page.outstanding != 0, "leaks",
          "what is outstanding, and how far to trust it");
  suggest(totals.slab.allocations != 0, "stat --slab --caller -s waste", "every slab call site");
  suggest(totals.page.allocations != 0, "stat --page --caller", "every page call site");
  suggest(HoldsDataAddresses(replay.capture()), "mem", "the data that the samples touched");
  suggest(!any, "script", "every event");
  suggest(!any, "info", "how it was recorded");
  return table;
}

}  // namespace

Report MakeOverviewReport(Replay& replay) { return MakeOverviewReport(replay, replay.Run({})); }

Report MakeOverviewReport(Replay& replay, const LifetimeTotals& totals) {
  const Catalog& catalog = replay.catalog();
  const Target& target = replay.capture().facts().target;
  const std::vector<UsageRow> slab =
      CallerUsage(totals, catalog, Allocator::kSlab, UsageScope::kAll);
  const std::vector<UsageRow> pages =
      CallerUsage(totals, catalog, Allocator::kPage, UsageScope::kAll);

  Report report;
  report.tables = {OverviewHeading(replay, totals),
                   TargetRecord(target),
                   EventsRecord(replay.capture()),
                   SlabSummaryRecord(replay, totals, slab),
                   PageSummaryRecord(replay, totals),
                   MostWasteful(slab, catalog),
                   MostOutstanding(totals, Allocator::kSlab, replay),
                   MostOutstanding(totals, Allocator::kPage, replay),
                   PageOrderRows(pages, catalog, target)};
  if (!pages.empty()) report.tables.push_back(PageOrderMatrix(pages, catalog, target));
  if (!replay.Recorded(Allocator::kSlab) && !replay.Recorded(Allocator::kPage)) {
    report.tables.push_back(OverviewEventCounts(replay.capture()));
  }
  report.tables.push_back(ViewsToRunNext(replay, totals));
  NoteUnseenFrees(replay, Allocator::kSlab, report.notices);
  NoteUnseenFrees(replay, Allocator::kPage, report.notices);
  return report;
}

}  // namespace kmem
