#include "kmem/analysis/views/leaks.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/views/grouping.h"
#include "kmem/analysis/views/snapshot_growth.h"
#include "kmem/analysis/views/source_lines.h"
#include "kmem/analysis/views/survivors.h"
#include "kmem/analysis/views/trust.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kLeakStacksShown = 5;
constexpr size_t kLeakSnapshotRows = 8;
// With an inferred free for every so many survivors, untraced frees could explain the row.
constexpr uint64_t kSurvivorsPerInferredFree = 10;

struct LeakRow {
  Group group;
  Survivors sum;
  std::set<OriginId> origins;
  uint64_t inferred_frees = 0;
  Doubts doubts;
};

// What is outstanding from one allocator. Each allocation is listed, suppressed or too young.
struct LeakSide {
  Allocator allocator = Allocator::kSlab;
  bool recorded = false;
  Doubts doubts;  // Those that all rows share.
  std::vector<LeakRow> rows;
  std::vector<Survivors> by_rule;
  Survivors all, listed, suppressed, too_young, for_slab;
  ProcUsageByName by_cache;

  void Count(const Origin& origin, const Survivors& survivors) {
    all.Add(survivors);
    if (origin.for_slab) for_slab.Add(survivors);
    ProcUsage& usage = by_cache[ComparableCacheName(origin.cache.value_or(""))];
    usage.count += survivors.objects;
    usage.bytes += survivors.bytes;
  }
};

LifetimeOptions LeakNeeds(const LeaksOptions& options) {
  return {.slab = options.slab,
          .page = options.page,
          .tasks = options.by == GroupBy::kTask || options.suppressions.needs_tasks(),
          .stacks = options.by == GroupBy::kStack || options.suppressions.needs_stacks()};
}

class LeaksAnalysis : public SurvivorCensus {
 public:
  LeaksAnalysis(Replay& replay, const LeaksOptions& options)
      : SurvivorCensus(replay, LeakNeeds(options), options.older_ns),
        replay_(replay),
        catalog_(replay.catalog()),
        options_(options) {
    if (options.lines) lines_.emplace(replay.names());
  }

  Report MakeReport(const LifetimeTotals& /*totals*/) override {
    std::vector<LeakSide> sides;
    if (options_.slab) sides.push_back(Gather(Allocator::kSlab));
    if (options_.page) sides.push_back(Gather(Allocator::kPage));
    const SnapshotGrowth growth(replay_.capture());

    Report report;
    report.tables.push_back(Headline(sides));
    Doubts doubts;
    for (const LeakSide& side : sides) {
      report.tables.push_back(Rows(side, growth));
      if (options_.by == GroupBy::kStack && !side.rows.empty()) {
        report.tables.push_back(Stacks(side));
      }
      report.tables.push_back(Summary(side));
      doubts.Add(side.doubts);
      for (const LeakRow& row : side.rows) doubts.Add(row.doubts);
      NoteLimits(side, report.notices);
    }
    report.tables.push_back(doubts.Explain());
    report.tables.push_back(Suppressed(sides));
    report.tables.push_back(Ages(sides));
    if (options_.slab) {
      report.tables.push_back(growth.SlabinfoTable(sides.front().by_cache, kLeakSnapshotRows));
    }
    NoteUnrecorded(replay_, needs(), report.notices);
    growth.AddUntraced(report, kLeakSnapshotRows);
    return report;
  }

 private:
  Value Bytes(const LeakSide& side, uint64_t bytes) const {
    return BytesCell(replay_.capture().facts().target, side.allocator, bytes);
  }

  LeakSide Gather(Allocator allocator) const {
    LeakSide side{.allocator = allocator,
                  .recorded = replay_.Recorded(allocator),
                  .doubts = RecordingDoubts(replay_, allocator)};
    side.by_rule.resize(options_.suppressions.size());
    for (const auto& [origin, survivors] : census(allocator).too_young) {
      side.Count(catalog_.origin(origin), survivors);
      side.too_young.Add(survivors);
    }
    std::map<Group, LeakRow> rows;
    for (const auto& [key, survivors] : census(allocator).old_enough) {
      const auto [origin, stack, task] = key;
      side.Count(catalog_.origin(origin), survivors);
      if (const auto rule = options_.suppressions.Match(catalog_, origin, stack, task)) {
        side.by_rule[*rule].Add(survivors);
        side.suppressed.Add(survivors);
        continue;
      }
      LeakRow& row = rows[GroupOf(catalog_, options_.by, origin, stack, task)];
      row.sum.Add(survivors);
      row.origins.insert(origin);
      side.listed.Add(survivors);
    }
    for (auto& [group, row] : rows) {
      row.group = group;
      side.rows.push_back(std::move(row));
    }
    std::stable_sort(side.rows.begin(), side.rows.end(), [](const LeakRow& a, const LeakRow& b) {
      return std::tie(a.sum.bytes, a.sum.pages) > std::tie(b.sum.bytes, b.sum.pages);
    });
    Judge(side);
    return side;
  }

  void Judge(LeakSide& side) const {
    std::map<SiteId, uint64_t> inferred_by_site;
    std::set<std::string> untraced_caches;
    for (OriginId id = 0; id < inferred_frees().size(); ++id) {
      if (inferred_frees()[id] == 0) continue;
      const Origin& origin = catalog_.origin(id);
      if (origin.allocator() != side.allocator) continue;
      inferred_by_site[origin.site] += inferred_frees()[id];
      // All of the kernel shares kmalloc's caches, so one user of them says nothing of another.
      if (origin.role == EventRole::kCacheAlloc && origin.cache) {
        untraced_caches.insert(*origin.cache);
      }
    }
    for (LeakRow& row : side.rows) {
      std::set<SiteId> sites;
      bool in_untraced_cache = false;
      for (const OriginId id : row.origins) {
        const Origin& origin = catalog_.origin(id);
        if (sites.insert(origin.site).second) row.inferred_frees += inferred_by_site[origin.site];
        if (origin.cache && untraced_caches.contains(*origin.cache)) in_untraced_cache = true;
      }
      row.doubts = side.doubts;
      if (row.sum.objects <= late_allocations()) row.doubts.Add(Doubt::kLateEvents);
      if (row.inferred_frees * kSurvivorsPerInferredFree >= row.sum.objects) {
        row.doubts.Add(Doubt::kUntracedFrees);
      } else if (row.inferred_frees != 0 || in_untraced_cache) {
        row.doubts.Add(Doubt::kSomeUntracedFrees);
      }
      if (row.sum.young_objects * 2 > row.sum.objects) row.doubts.Add(Doubt::kYoung);
    }
  }

  Table Headline(const std::vector<LeakSide>& sides) const {
    Table table{.title = "Outstanding at the end", .form = Table::Form::kRecord};
    for (const LeakSide& side : sides) {
      const bool slab = side.allocator == Allocator::kSlab;
      const auto amount = [&](const Survivors& sum) {
        return Bytes(side, 0).is_null() ? fmt::format("{} pages", sum.pages)
                                        : FormatSize(sum.bytes);
      };
      std::string text = fmt::format("{} in {} {}{}", amount(side.all), side.all.objects,
                                     slab ? "object" : "block", side.all.objects == 1 ? "" : "s");
      const auto part = [&](const Survivors& sum, const char* what) {
        if (sum.objects != 0) text += fmt::format("; {} {}", amount(sum), what);
      };
      part(side.for_slab, "went to the slab allocator");
      part(side.suppressed, "suppressed");
      part(side.too_young, "too young to list");
      if (const std::string why = side.doubts.Text(); !why.empty()) {
        text += fmt::format("; {} trust ({})", side.doubts.Trust(), why);
      }
      table.AddField({"", slab ? "Slab" : "Pages"}, side.recorded ? text : "not recorded");
    }
    return table;
  }

  Table Summary(const LeakSide& side) const {
    Table table{.path = fmt::format("summary.{}", AllocatorKey(side.allocator)),
                .form = Table::Form::kRecord};
    const auto add = [&](const std::string& suffix, const Survivors& sum) {
      table.AddField({"objects" + suffix, ""}, sum.objects);
      table.AddField({"bytes" + suffix, "", Unit::kBytes}, Bytes(side, sum.bytes));
    };
    table.AddField({"recorded", ""}, side.recorded);
    add("", side.all);
    add("_listed", side.listed);
    add("_suppressed", side.suppressed);
    add("_too_young", side.too_young);
    if (side.allocator == Allocator::kPage) add("_for_slab", side.for_slab);
    table.AddField({"trust", ""}, side.doubts.Trust());
    table.AddField({"doubts", ""}, side.doubts.Keys());
    return table;
  }

  bool ShowsCaches(const LeakSide& side) const {
    return side.allocator == Allocator::kSlab && options_.by != GroupBy::kCache;
  }
  bool ShowsLines() const {
    return lines_ && (options_.by == GroupBy::kSite || options_.by == GroupBy::kStack);
  }

  std::vector<Column> RowColumns(const LeakSide& side) const {
    const bool slab = side.allocator == Allocator::kSlab;
    std::vector<Column> columns = {{"bytes", "Bytes", Unit::kBytes},
                                   {"objects", slab ? "Objects" : "Blocks"},
                                   {"oldest_age_ns", "Oldest", Unit::kDuration},
                                   {"youngest_age_ns", "", Unit::kDuration},
                                   {"trend", "Trend"},
                                   {"objects_by_quarter", ""},
                                   {"inferred_frees", ""},
                                   {"trust", "Trust"},
                                   {"doubts", ""}};
    columns.push_back(slab ? Column{"slabinfo_objects_change", ""} : Column{"pages", ""});
    if (slab) columns.push_back({"cache_inferred", ""});
    AddGroupColumns(columns, options_.by, side.allocator);
    if (ShowsCaches(side)) columns.insert(columns.end(), {{"cache", ""}, {"", "Cache"}});
    const bool own_doubts = std::any_of(
        side.rows.begin(), side.rows.end(),
        [&](const LeakRow& row) { return !row.doubts.Without(side.doubts).Text().empty(); });
    columns.push_back({"", own_doubts ? "Doubts" : ""});
    if (ShowsLines()) columns.insert(columns.end(), {{"source", ""}, {"", "Source"}});
    return columns;
  }

  std::vector<Value> RowCells(const LeakSide& side, const LeakRow& row,
                              const SnapshotGrowth& growth) {
    std::set<std::optional<std::string>> caches;
    bool cache_inferred = false;
    for (const OriginId id : row.origins) {
      caches.insert(catalog_.origin(id).cache);
      cache_inferred = cache_inferred || catalog_.origin(id).cache_inferred;
    }
    const std::optional<std::string> cache = caches.size() == 1 ? *caches.begin() : std::nullopt;

    const Survivors& sum = row.sum;
    std::vector<Value> cells = {
        Bytes(side, sum.bytes),
        sum.objects,
        sum.oldest_age_ns,
        sum.youngest_age_ns,
        sum.Trend(),
        Value::List(sum.objects_by_quarter.begin(), sum.objects_by_quarter.end()),
        row.inferred_frees,
        row.doubts.Trust(),
        row.doubts.Keys()};
    if (side.allocator == Allocator::kSlab) {
      cells.emplace_back(cache ? growth.ObjectsChange(*cache) : std::nullopt);
      cells.emplace_back(cache.has_value() && cache_inferred);
    } else {
      cells.emplace_back(sum.pages);
    }
    AddGroupCells(cells, catalog_, options_.by, side.allocator, row.group);
    if (ShowsCaches(side)) {
      cells.emplace_back(cache);
      cells.push_back(caches.size() == 1 ? Value(cache)
                                         : fmt::format("({} caches)", caches.size()));
    }
    cells.emplace_back(row.doubts.Without(side.doubts).Text());
    if (ShowsLines()) {
      const Location& at = catalog_.site(catalog_.origin(*row.origins.begin()).site).location;
      cells.push_back(lines_->Json(at));
      cells.emplace_back(lines_->Text(at));
    }
    return cells;
  }

  Table Rows(const LeakSide& side, const SnapshotGrowth& growth) {
    Table table{.path = AllocatorKey(side.allocator),
                .columns = RowColumns(side),
                .text_rows = options_.text_rows};
    for (const LeakRow& row : side.rows) table.rows.push_back(RowCells(side, row, growth));
    if (side.recorded) {
      table.title =
          side.allocator == Allocator::kSlab ? "Outstanding slab objects" : "Outstanding pages";
    }
    if (side.for_slab.objects != 0) {
      table.note = "Pages \"for slab\" hold slab objects, so do not add the two totals.";
    }
    return table;
  }

  Table Stacks(const LeakSide& side) const {
    std::vector<StackId> stacks;
    for (const LeakRow& row : side.rows) {
      if (stacks.size() == std::min(kLeakStacksShown, options_.text_rows)) break;
      stacks.push_back(row.group.stack);
    }
    return StacksTable(catalog_, stacks, "The stacks of the first rows");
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
        const AgeBand& ages = census(side.allocator).ages[band];
        cells.push_back(Bytes(side, ages.bytes));
        cells.emplace_back(ages.objects);
        used = used || ages.objects != 0;
      }
      if (used) table.rows.push_back(std::move(cells));
    }
    if (!table.rows.empty()) table.title = "Ages";
    return table;
  }

  static void AddSideColumns(Table& table, const LeakSide& side) {
    const bool slab = side.allocator == Allocator::kSlab;
    const std::string key = AllocatorKey(side.allocator);
    table.columns.push_back({key + "_bytes", slab ? "Slab" : "Pages", Unit::kBytes});
    table.columns.push_back({key + "_objects", slab ? "Objects" : "Blocks"});
  }

  void NoteLimits(const LeakSide& side, std::vector<Notice>& notices) const {
    if (side.recorded && side.doubts.grave()) {
      notices.push_back(UnreliableNotice(side.allocator, side.doubts));
    }
    const auto& listed = census(side.allocator).old_enough;
    const bool stackless = std::all_of(listed.begin(), listed.end(), [](const auto& entry) {
      return std::get<1>(entry.first) == 0;
    });
    if (needs().stacks && !listed.empty() && stackless) {
      notices.push_back(
          {"no_stacks", fmt::format("the {} allocations have no stacks; record with -g",
                                    AllocatorKey(side.allocator))});
    }
  }

  Replay& replay_;
  const Catalog& catalog_;
  LeaksOptions options_;
  std::optional<SourceLines> lines_;
};

}  // namespace

std::unique_ptr<Analysis> MakeLeaksAnalysis(Replay& replay, const LeaksOptions& options) {
  return std::make_unique<LeaksAnalysis>(replay, options);
}

Report MakeLeaksReport(Replay& replay, const LeaksOptions& options) {
  LeaksAnalysis analysis(replay, options);
  return RunAnalysis(replay, analysis);
}

}  // namespace kmem
