#include "kmem/analysis/query/live_usage.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/query/rollup.h"
#include "kmem/format/text.h"
#include "kmem/reader/capture_notices.h"

namespace kmem {
namespace {

struct LiveRow {
  RowKey key;
  Amounts now;
  Amounts shown;                  // By the previous frame.
  std::optional<uint64_t> error;  // Of the outstanding bytes, in a sample.

  uint64_t new_allocations() const { return now.allocations - shown.allocations; }
  uint64_t new_bytes() const { return now.bytes_allocated - shown.bytes_allocated; }

  std::pair<uint64_t, uint64_t> Rank(LiveUsageOptions::Sort sort) const {
    switch (sort) {
      case LiveUsageOptions::Sort::kRate:
        return {new_allocations(), now.allocations};
      case LiveUsageOptions::Sort::kBytes:
        return {new_bytes(), now.bytes_allocated};
      case LiveUsageOptions::Sort::kWaste:
        return {now.bytes_wasted, now.bytes_allocated};
      default:
        return {now.bytes_outstanding, new_bytes()};
    }
  }
};

uint64_t LiveRate(uint64_t count, uint64_t interval_ns) {
  constexpr double kLargest = 1e18;
  const double rate = static_cast<double>(count) * 1e9 / static_cast<double>(interval_ns);
  return static_cast<uint64_t>(std::min(rate + 0.5, kLargest));
}

std::vector<Column> LiveColumns(Kind kind, bool estimates) {
  std::vector<Column> columns = {
      {"bytes_outstanding", "Outstanding", Unit::kBytes},
      {"bytes_change", "Change", Unit::kBytes},
      {"objects_outstanding", ""},
      {"allocations_per_second", "Allocs/s"},
      {"bytes_per_second", "Bytes/s", Unit::kBytes},
      {"allocations", ""},
      {"bytes_allocated", "", Unit::kBytes},
      {"bytes_wasted", "", Unit::kBytes},
      {"waste_percent", InfoOf(kind).in_page_frames ? "" : "Waste", Unit::kPercent}};
  if (estimates) columns.insert(columns.begin() + 1, kErrorColumn);
  return columns;
}

TableRow LiveCells(const LiveRow& row, uint64_t interval_ns) {
  const Amounts& now = row.now;
  TableRow cells = {now.bytes_outstanding,
                    SignedChange(row.shown.bytes_outstanding, now.bytes_outstanding),
                    now.outstanding,
                    LiveRate(row.new_allocations(), interval_ns),
                    LiveRate(row.new_bytes(), interval_ns),
                    now.allocations,
                    now.bytes_allocated,
                    now.bytes_wasted,
                    Percent(now.bytes_wasted, now.bytes_allocated)};
  if (row.error) cells.insert(cells.begin() + 1, *row.error);
  return cells;
}

bool SeesOwnFreesOnly(const Scope& scope) {
  return scope.system_wide == false && !scope.other_tasks;
}

}  // namespace

LiveUsage::LiveUsage(LiveUsageOptions options) : options_(std::move(options)) {}

void LiveUsage::AddSchemas(std::span<const Schema> schemas) {
  for (const Schema& schema : schemas) schemas_.Add(schema);
}

void LiveUsage::AddHistory(std::span<const HistoryRecord> records) {
  // Tasks and mappings name nothing here, and would pile up for as long as the machine forks.
  for (const HistoryRecord& record : records) {
    if (std::holds_alternative<ModuleLoad>(record.what) ||
        std::holds_alternative<ModuleUnload>(record.what)) {
      history_.Add(record);
    }
  }
}

void LiveUsage::AddEvents(const Batch& batch) {
  if (!engine_) {
    const uint64_t start_ns = facts_.recording.start_ns.value_or(0);
    levels_.emplace(TimeRange{start_ns, start_ns + 1'000'000'000});
    LifetimeOptions needs = Levels::Needs(options_.kinds);
    needs.endless = true;
    engine_.emplace(
        EngineInputs{facts_, schemas_, page_layout_, history_, options_.filter, allocator_frames_},
        catalog_, needs, std::vector<LifetimeObserver*>{&*levels_});
  }
  engine_->Add(batch);
}

void LiveUsage::AddTables(const Ledger& ledger, Kind kind, uint64_t interval_ns,
                          Report& report) const {
  const Grouping grouping(options_.by, kind, catalog_, facts_.target);
  std::vector<LiveRow> rows;
  const bool estimates = facts_.recording.sampling.has_value();
  LiveRow total;
  if (estimates) total.error = ledger.ErrorOf(kind, Measure::kOutstanding);
  for (RollupRow& sum : Rollup(ledger, grouping)) {
    LiveRow& row = rows.emplace_back(LiveRow{std::move(sum.key), sum.amounts});
    for (const EntryId id : sum.entries) row.shown.Add(shown_[id]);
    if (estimates) row.error = ledger.ErrorOf(sum.entries, Measure::kOutstanding);
    total.now.Add(row.now);
    total.shown.Add(row.shown);
  }
  SortLargestFirst(rows, [this](const LiveRow& row) { return row.Rank(options_.sort); });

  Table table{.path = InfoOf(kind).key,
              .title = fmt::format("{}: {} outstanding, {} allocations/s, {}/s", InfoOf(kind).title,
                                   FormatSize(total.now.bytes_outstanding),
                                   LiveRate(total.new_allocations(), interval_ns),
                                   FormatSize(LiveRate(total.new_bytes(), interval_ns))),
              .columns = LiveColumns(kind, estimates)};
  grouping.AddColumns(table.columns);
  for (const LiveRow& row : rows) {
    grouping.AddCells(table.rows.emplace_back(LiveCells(row, interval_ns)), row.key);
  }
  report.tables.push_back({.path = "summary." + table.path,
                           .form = Table::Form::kRecord,
                           .columns = LiveColumns(kind, estimates),
                           .rows = {LiveCells(total, interval_ns)}});
  report.tables.push_back(std::move(table));
}

std::vector<Suspect> LiveUsage::Suspects(uint64_t elapsed_ns, bool lost) {
  if (!engine_) return {};
  Evidence evidence{.recorded = options_.kinds,
                    .blind_spots = BlindSpotsOf(facts_, schemas_, page_layout_)};
  for (std::vector<Reason>& reasons : evidence.missing_frees.values) {
    if (lost) reasons.push_back(kLostEventsReason);
    if (SeesOwnFreesOnly(facts_.recording.scope)) reasons.push_back(kOwnOnlyReason);
  }
  const uint64_t now_ns = facts_.recording.start_ns.value_or(0) + elapsed_ns;
  return FindSuspects({engine_->Totals().ledger, catalog_, facts_.target, *levels_,
                       levels_->ClockUntil(now_ns, now_ns), std::move(evidence)});
}

Report LiveUsage::NextFrame(uint64_t elapsed_ns, uint64_t lost_events, bool lost_is_exact) {
  const uint64_t interval_ns =
      elapsed_ns > previous_frame_ns_ ? elapsed_ns - previous_frame_ns_ : 1;
  previous_frame_ns_ = elapsed_ns;

  Table heading{.path = "."};
  heading.AddField({"elapsed_ns", "", Unit::kDuration}, elapsed_ns);
  heading.AddField({"interval_ns", "", Unit::kDuration}, interval_ns);
  heading.AddField({"lost_events", ""}, lost_events);
  heading.AddField({"lost_is_exact", ""}, lost_is_exact);
  Report report{.tables = {std::move(heading)}};
  const Ledger nothing;
  const Ledger& ledger = engine_ ? engine_->Totals().ledger : nothing;
  const bool lost = lost_events != 0 || !lost_is_exact;
  report.tables.push_back(SuspectsTable(Suspects(elapsed_ns, lost), SIZE_MAX));
  for (const Kind kind : options_.kinds.List()) AddTables(ledger, kind, interval_ns, report);
  for (const EntryId id : ledger.ids()) shown_[id] = ledger.amounts(id);

  if (const auto& sampling = facts_.recording.sampling) {
    report.notices.push_back(SampledNotice(*sampling));
  }
  if (lost) {
    report.notices.push_back(
        {"lost",
         fmt::format("events were lost ({}), so outstanding bytes are unreliable; use a larger -m",
                     FormatLossCount(lost_events, lost_is_exact))});
  }
  if (SeesOwnFreesOnly(facts_.recording.scope)) {
    report.notices.push_back(
        {"unreliable", "frees by other tasks are not seen, so outstanding bytes may be too high"});
  }
  return report;
}

}  // namespace kmem
