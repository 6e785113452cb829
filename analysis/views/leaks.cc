#include "kmem/analysis/views/leaks.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/query/rollup.h"
#include "kmem/analysis/views/leak_rows.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kLeakStacksShown = 5;
constexpr size_t kLeakSnapshotRows = 8;
// With an inferred free for every so many survivors, untraced frees could explain the row.
constexpr uint64_t kSurvivorsPerInferredFree = 10;

// What is outstanding of one kind. Each allocation is listed, suppressed or too young.
struct LeakSide {
  const KindInfo* info = nullptr;
  bool recorded = false;
  Doubts doubts;  // Those that all rows share.
  std::vector<Survivors> by_rule;
  Survivors all, listed, suppressed, too_young, for_slab, for_areas;
  bool has_stacks = false;
  std::vector<EntryId> entries;
  std::map<SiteId, uint64_t> inferred_by_site;
  std::set<std::string> untraced_caches;
};

LifetimeOptions LeakNeeds(const LeaksOptions& options) {
  LifetimeOptions needs{options.kinds, {.cache = true}};
  needs.details.Add(DetailsOf(options.by));
  needs.details.Add(options.suppressions.details());
  return needs;
}

class LeaksAnalysis : public SurvivorCensus {
 public:
  LeaksAnalysis(Replay& replay, const LeaksOptions& options)
      : SurvivorCensus(replay, LeakNeeds(options), options.older_ns),
        replay_(replay),
        catalog_(replay.catalog()),
        options_(options) {
    options_.kinds = replay.Shown(options.kinds);
    if (options.lines) lines_ = std::make_shared<SourceLines>(replay.names());
  }

  Report MakeReport(const LifetimeTotals& totals) override {
    const Ledger& ledger = totals.ledger;
    std::vector<LeakSide> sides;
    for (const Kind kind : options_.kinds.List()) sides.push_back(Gather(kind, ledger));
    const auto growth = std::make_shared<const SnapshotGrowth>(replay_, ledger);

    Report report;
    AddSuspects(ledger, report);
    report.tables.push_back(dead_cgroups().MakeTable(ledger, is_suppressed_, kLeakSnapshotRows));
    report.tables.push_back(Headline(sides));
    Doubts doubts;
    for (const Grouping& grouping :
         Grouping::OfTables(options_.by, options_.kinds, catalog_, replay_.target())) {
      std::vector<LeakRow> rows = Rows(ledger, grouping, sides);
      for (const LeakRow& row : rows) doubts.Add(row.doubts);
      Table stacks =
          grouping.StacksTable(FirstKeys(rows, std::min(kLeakStacksShown, options_.text_rows)));
      report.tables.push_back(LeakRowsTable(std::move(rows), grouping, replay_, growth, lines_));
      Describe(report.tables.back(), grouping, sides);
      report.tables.push_back(std::move(stacks));
    }
    for (const LeakSide& side : sides) {
      report.tables.push_back(Summary(side));
      if (ledger.has_estimates()) {
        report.tables.back().AddField({"bytes_error", ""},
                                      ledger.ErrorOf(side.entries, Measure::kOutstanding));
      }
      doubts.Add(side.doubts);
      NoteLimits(side, report.notices);
    }
    report.tables.insert(report.tables.end(), {doubts.Explain(), Suppressed(sides), Ages(sides)});
    if (options_.kinds.Has(Kind::kSlab)) {
      report.tables.push_back(growth->SlabinfoTable(kLeakSnapshotRows));
    }
    NoteUnrecorded(replay_, options_.kinds, report.notices);
    growth->AddUntraced(report, kLeakSnapshotRows);
    return report;
  }

 private:
  Value Bytes(const LeakSide& side, uint64_t bytes) const {
    return BytesCell(replay_.target(), side.info->kind, bytes);
  }

  void AddSuspects(const Ledger& ledger, Report& report) {
    const EntryAmounts amounts = [&](EntryId id) {
      if (is_suppressed_[id] != 0) return Amounts();
      Amounts listed = ledger.amounts(id);
      listed.outstanding = old_enough(id).objects;
      listed.bytes_outstanding = old_enough(id).bytes;
      return listed;
    };
    std::vector<Suspect> found = suspects().Find(ledger, amounts);
    if (options_.on_suspects) options_.on_suspects(found, ledger, amounts, suspects().levels());
    for (const Suspect& suspect : found) {
      for (const EntryId id : suspect.replacing) is_replacing_[id] = 1;
    }
    Table reasons = ReasonsTable(found, options_.text_rows);
    Table references = ReferencesTable(found, options_.text_rows);
    report.tables = {SuspectsTable(std::move(found), options_.text_rows), std::move(reasons),
                     std::move(references)};
    NoteBlindSpots(replay_, options_.kinds, report.notices);
    suspects().AddGrowthElsewhere(options_.kinds, options_.text_rows, report);
  }

  LeakSide Gather(Kind kind, const Ledger& ledger) {
    LeakSide side{&InfoOf(kind), replay_.Recorded(kind), DoubtsWithCarried(replay_, kind)};
    const KindSet recorded = RecordedKinds(replay_);
    side.by_rule.resize(options_.suppressions.size());
    for (const EntryId id : ledger.ids()) {
      const Origin& origin = ledger.origin(id);
      if (origin.kind != kind) continue;
      side.entries.push_back(id);
      const Survivors old = old_enough(id);
      for (const Survivors& survivors : {old, too_young(id)}) {
        side.all.Add(survivors);
        if (origin.for_slab) side.for_slab.Add(survivors);
        if (side.info->in_page_frames && !origin.for_slab && origin.backs &&
            recorded.Has(*origin.backs)) {
          side.for_areas.Add(survivors);
        }
      }
      side.too_young.Add(too_young(id));
      if (old.objects == 0) continue;
      side.has_stacks = side.has_stacks || ledger.key(id).stack != StackId::kNone;
      const std::optional<size_t> rule = options_.suppressions.Match(catalog_, ledger.key(id));
      if (rule) side.by_rule[*rule].Add(old);
      (rule ? side.suppressed : side.listed).Add(old);
      is_suppressed_[id] = rule ? 1 : 0;
    }
    for (const OriginId id : catalog_.origins()) {
      const Origin& origin = catalog_.origin(id);
      if (origin.kind != kind || inferred_frees(id) == 0) continue;
      side.inferred_by_site[origin.site] += inferred_frees(id);
      // All of the kernel shares kmalloc's caches, so one user of them says nothing of another.
      if (origin.role == EventRole::kCacheAlloc && origin.cache) {
        side.untraced_caches.insert(*origin.cache);
      }
    }
    return side;
  }

  std::vector<LeakRow> Rows(const Ledger& ledger, const Grouping& grouping,
                            const std::vector<LeakSide>& sides) const {
    // Only `rows` shows what was allocated and is gone.
    const auto listed = [&](EntryId id) {
      const bool matters = old_enough(id).objects != 0 || !grouping.only_kind();
      return matters && is_suppressed_[id] == 0 ? ledger.amounts(id) : Amounts();
    };
    std::vector<LeakRow> rows;
    for (RollupRow& sum : Rollup(ledger, grouping, listed)) {
      LeakRow row{.key = std::move(sum.key), .bytes_allocated = sum.amounts.bytes_allocated};
      std::set<OriginId> origins;
      for (const EntryId id : sum.entries) {
        row.sum.Add(old_enough(id));
        if (old_enough(id).objects == 0) continue;
        origins.insert(ledger.key(id).origin);
        row.accounted.Add(ledger, id, catalog_, old_enough(id).bytes);
        row.may_grow = row.may_grow || is_replacing_[id] == 0;
      }
      if (origins.empty()) continue;
      row.origins.assign(origins.begin(), origins.end());
      if (ledger.has_estimates())
        row.bytes_error = ledger.ErrorOf(sum.entries, Measure::kOutstanding);
      const bool scanned = ledger.scan && ledger.scan->Sum(sum.entries).Confirms(row.sum.objects);
      for (const LeakSide& side : sides) {
        if (side.info->kind == row.key.kind) Judge(row, side, scanned);
      }
      rows.push_back(std::move(row));
    }
    SortLargestFirst(rows,
                     [](const LeakRow& row) { return std::pair(row.sum.bytes, row.sum.pages); });
    return rows;
  }

  void Judge(LeakRow& row, const LeakSide& side, bool scanned) const {
    std::set<SiteId> sites;
    bool in_untraced_cache = false;
    for (const OriginId id : row.origins) {
      const Origin& origin = catalog_.origin(id);
      const auto inferred = side.inferred_by_site.find(origin.site);
      if (inferred != side.inferred_by_site.end() && sites.insert(origin.site).second) {
        row.inferred_frees += inferred->second;
      }
      if (origin.cache && side.untraced_caches.contains(*origin.cache)) in_untraced_cache = true;
    }
    row.doubts = side.doubts;
    if (row.sum.objects <= late_allocations()) row.doubts.Add(Doubt::kLateEvents);
    if (!scanned && row.inferred_frees * kSurvivorsPerInferredFree >= row.sum.objects) {
      row.doubts.Add(Doubt::kUntracedFrees);
    } else if (!scanned && (row.inferred_frees != 0 || in_untraced_cache)) {
      row.doubts.Add(Doubt::kSomeUntracedFrees);
    }
    if (!scanned && row.sum.young_objects * 2 > row.sum.objects &&
        !IsKmemleakReport(replay_.capture())) {
      row.doubts.Add(Doubt::kYoung);
    }
    row.own_doubts = row.doubts.Without(side.doubts);
  }

  void Describe(Table& table, const Grouping& grouping, const std::vector<LeakSide>& sides) const {
    const std::optional<Kind>& kind = grouping.only_kind();
    table.path = kind ? InfoOf(*kind).key : "rows";
    table.text_rows = options_.text_rows;
    for (const LeakSide& side : sides) {
      if (!grouping.kinds().Has(side.info->kind) || !side.recorded) continue;
      table.title = kind ? fmt::format("Outstanding {}", side.info->things)
                         : "Outstanding by " + grouping.Names();
      if (side.for_slab.objects != 0) {
        table.note = "Pages \"for slab\" hold slab objects, so do not add the two totals.";
      }
    }
  }

  Table Headline(const std::vector<LeakSide>& sides) const {
    Table table{.title = "Outstanding at the end", .form = Table::Form::kRecord};
    for (const LeakSide& side : sides) {
      const auto amount = [&](const Survivors& sum) {
        return Bytes(side, 0).is_null() ? fmt::format("{} pages", sum.pages)
                                        : FormatSize(sum.bytes);
      };
      std::string text = fmt::format("{} in {} {}{}", amount(side.all), side.all.objects,
                                     side.info->unit, side.all.objects == 1 ? "" : "s");
      const auto part = [&](const Survivors& sum, const char* what) {
        if (sum.objects != 0) text += fmt::format("; {} {}", amount(sum), what);
      };
      part(side.for_slab, "went to the slab allocator");
      part(side.for_areas, "went to vmalloc or per-CPU memory");
      part(side.suppressed, "suppressed");
      part(side.too_young, "too young to list");
      if (const std::string why = side.doubts.Text(); !why.empty()) {
        text += fmt::format("; {} trust ({})", side.doubts.Trust(), why);
      }
      table.AddField({"", side.info->title}, side.recorded ? text : "not recorded");
    }
    return table;
  }

  Table Summary(const LeakSide& side) const {
    Table table{.path = fmt::format("summary.{}", side.info->key), .form = Table::Form::kRecord};
    const auto add = [&](const std::string& suffix, const Survivors& sum) {
      table.AddField({"objects" + suffix, ""}, sum.objects);
      table.AddField({"bytes" + suffix, "", Unit::kBytes}, Bytes(side, sum.bytes));
    };
    table.AddField({"recorded", ""}, side.recorded);
    add("", side.all);
    add("_listed", side.listed);
    add("_suppressed", side.suppressed);
    add("_too_young", side.too_young);
    if (side.info->kind == InfoOf(Kind::kSlab).backed_by) add("_for_slab", side.for_slab);
    table.AddField({"trust", ""}, side.doubts.Trust());
    table.AddField({"doubts", ""}, side.doubts.Keys());
    return table;
  }

  Table Suppressed(const std::vector<LeakSide>& sides) const {
    Table table{.path = "suppressed",
                .title = options_.suppressions.size() != 0 ? "Suppressed" : ""};
    for (const LeakSide& side : sides) AddSideColumns(table, side);
    table.columns.push_back({"rule", "Rule"});
    for (size_t rule = 0; rule < options_.suppressions.size(); ++rule) {
      std::vector<Value>& cells = table.rows.emplace_back();
      for (const LeakSide& side : sides) {
        cells.push_back(Bytes(side, side.by_rule[rule].bytes));
        cells.emplace_back(side.by_rule[rule].objects);
      }
      cells.emplace_back(options_.suppressions.RuleText(rule));
    }
    return table;
  }

  Table Ages(const std::vector<LeakSide>& sides) const {
    Table table{.path = "ages", .columns = {{"from_age_ns", "From age", Unit::kDuration}}};
    for (const LeakSide& side : sides) AddSideColumns(table, side);
    for (size_t band = 0; band < kAgeBandsNs.size(); ++band) {
      std::vector<Value> cells = {Value(kAgeBandsNs[band])};
      bool used = false;
      for (const LeakSide& side : sides) {
        const Survivors& sum = ages(side.info->kind)[band];
        cells.insert(cells.end(), {Bytes(side, sum.bytes), sum.objects});
        used = used || sum.objects != 0;
      }
      if (used && !IsKmemleakReport(replay_.capture())) table.rows.push_back(std::move(cells));
    }
    if (!table.rows.empty()) table.title = "Ages";
    return table;
  }

  static void AddSideColumns(Table& table, const LeakSide& side) {
    const std::string key = side.info->key;
    table.columns.push_back({key + "_bytes", side.info->title, Unit::kBytes});
    table.columns.push_back({key + "_objects", side.info->count_title});
  }

  void NoteLimits(const LeakSide& side, std::vector<Notice>& notices) const {
    if (side.recorded && side.doubts.grave()) {
      notices.push_back(UnreliableNotice(side.info->kind, side.doubts));
    }
    if (needs().details.stack && side.listed.objects + side.suppressed.objects != 0 &&
        !side.has_stacks) {
      notices.push_back(
          {"no_stacks",
           fmt::format("the {} allocations have no stacks; record with -g", side.info->key)});
    }
  }

  Replay& replay_;
  const Catalog& catalog_;
  LeaksOptions options_;
  std::shared_ptr<SourceLines> lines_;
  ById<EntryId, uint8_t> is_suppressed_;
  ById<EntryId, uint8_t> is_replacing_;
};

}  // namespace

std::unique_ptr<Analysis> MakeLeaksAnalysis(Replay& replay, const LeaksOptions& options) {
  return std::make_unique<LeaksAnalysis>(replay, options);
}

Report MakeLeaksReport(Replay& replay, const LeaksOptions& options) {
  return LeaksAnalysis(replay, options).Run(replay);
}

}  // namespace kmem
