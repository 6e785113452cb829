#include "kmem/analysis/views/stat.h"

#include <fmt/core.h>

#include <array>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/query/rollup.h"
#include "kmem/analysis/views/kind_summary.h"
#include "kmem/analysis/views/page_orders.h"
#include "kmem/analysis/views/source_lines.h"
#include "kmem/analysis/views/trust.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kStatStacksShown = 5;

struct StatSortKey {
  std::string_view name;
  UsageKey key;
};

constexpr auto kStatObjectKeys = std::to_array<StatSortKey>({
    {"ptr", UsageKey::kAddress},
    {"callsite", UsageKey::kCallsite},
    {"hit", UsageKey::kHits},
    {"bytes", UsageKey::kBytes},
    {"frag", UsageKey::kFragmentation},
    {"pingpong", UsageKey::kPingpong},
    {"waste", UsageKey::kWaste},
});
constexpr auto kStatPageKeys = std::to_array<StatSortKey>({
    {"page", UsageKey::kAddress},
    {"callsite", UsageKey::kCallsite},
    {"hit", UsageKey::kHits},
    {"bytes", UsageKey::kBytes},
    {"order", UsageKey::kOrder},
    {"migtype", UsageKey::kMigrateType},
    {"gfp", UsageKey::kGfp},
});
constexpr std::array kStatObjectOrder = {UsageKey::kFragmentation, UsageKey::kHits,
                                         UsageKey::kBytes};
constexpr std::array kStatPageOrder = {UsageKey::kBytes, UsageKey::kHits};

std::span<const StatSortKey> StatSortKeys(Kind kind) {
  return InfoOf(kind).in_page_frames ? kStatPageKeys : kStatObjectKeys;
}

// The columns and cells of a table by caller or by address. A table's stream keeps a copy.
struct UsageLayout {
  Replay* replay;
  bool pages;
  bool by_address;
  bool raw_ip;
  std::shared_ptr<SourceLines> lines;
  bool estimates;

  const Origin& OriginOf(const UsageRow& row) const { return replay->catalog().origin(row.origin); }
  const Site& SiteOf(const UsageRow& row) const {
    return replay->catalog().site(OriginOf(row).site);
  }

  std::vector<Column> Columns(bool shows_site_address, bool pages_by_pointer) const {
    std::vector<Column> columns;
    if (by_address && pages) {
      // People are not shown a column that is unknown throughout.
      const bool has_layout = replay->capture().page_layout().has_value();
      columns = {{"pfn", pages_by_pointer ? "" : "PFN", Unit::kHex},
                 {"page", pages_by_pointer || has_layout ? "Page" : ""}};
    } else if (by_address) {
      columns = {{"ptr", "Pointer"}};
    }
    AddSiteColumns(columns, by_address ? "Last caller" : "Call site");
    columns.insert(columns.end(),
                   {{"callsite_address", shows_site_address ? "Address" : ""}, {"hits", "Hits"}});
    if (pages) {
      columns.insert(columns.end(), {{"bytes", "Size", Unit::kBytes},
                                     {"order", "Order"},
                                     {"migratetype", "Migrate type"},
                                     {"gfp", "GFP flags"}});
    } else {
      columns.insert(columns.end(), {{"bytes_allocated", "Allocated"},
                                     {"", "Per"},
                                     {"bytes_requested", "Requested"},
                                     {"", "Per"},
                                     {"bytes_wasted", "Wasted"},
                                     {"waste_percent", "Frag", Unit::kPercent},
                                     {"pingpong", "Pingpong"}});
    }
    if (estimates) columns.push_back(kErrorColumn);
    if (lines) columns.insert(columns.end(), {{"", "Source"}, {"source", ""}});
    return columns;
  }

  void operator()(const UsageRow& usage, TableRow& row) const {
    const Origin& origin = OriginOf(usage);
    const Site& site = SiteOf(usage);
    if (by_address && pages && !origin.by_pointer) {
      const std::optional<PageLayout>& layout = replay->capture().page_layout();
      row = {usage.address, HexCell(layout ? layout->PfnToPage(usage.address) : std::nullopt)};
    } else if (by_address) {
      if (pages) row.emplace_back();
      row.push_back(HexCell(usage.address));
    }
    const Value site_address = SiteAddressCell(site);
    if (raw_ip && !site_address.is_null()) {
      row.insert(row.end(), {site_address, site.Module(), site_address});
    } else {
      AddSiteCells(row, site);
    }
    row.insert(row.end(), {site_address, usage.hits});
    if (pages) {
      const Target& target = replay->target();
      row.insert(row.end(), {PageBytesCell(target, usage.bytes_allocated), origin.order,
                             MigrateTypeCell(target, origin.migratetype), origin.gfp});
    } else {
      row.insert(row.end(),
                 {usage.bytes_allocated, usage.bytes_allocated / usage.hits, usage.bytes_requested,
                  usage.bytes_requested / usage.hits, usage.bytes_wasted,
                  Percent(usage.bytes_wasted, usage.bytes_allocated), usage.pingpong});
    }
    if (estimates) row.emplace_back(usage.bytes_error);
    if (lines) row.insert(row.end(), {lines->Text(site.location), lines->Json(site.location)});
  }
};

class StatBuilder {
 public:
  StatBuilder(Replay& replay, const StatOptions& options)
      : replay_(replay),
        options_(options),
        scope_(options.live ? UsageScope::kOutstanding : UsageScope::kAll),
        addresses_(replay.catalog(), scope_) {
    options_.kinds = replay.Shown(options.kinds);
    if (options.lines) lines_ = std::make_shared<SourceLines>(replay.names());
  }

  Report Build() {
    std::vector<LifetimeObserver*> observers;
    for (const Kind kind : options_.kinds.List()) {
      if (options_.tables[kind].addresses) observers = {&addresses_};
    }
    return Build(replay_.Run(observers, {.kinds = options_.kinds,
                                         .details = DetailsOf(options_.rows.by),
                                         .carried = options_.live}));
  }

  Report Build(const LifetimeTotals& totals) {
    if (!options_.rows.by.empty()) AddRows(totals.ledger);
    for (const Kind kind : options_.kinds.List()) AddTables(kind, totals);
    NoteUnrecorded(replay_, options_.kinds, report_.notices);
    return std::move(report_);
  }

 private:
  void AddTables(Kind kind, const LifetimeTotals& totals) {
    // Text leaves out an allocator that was not recorded.
    const auto add = [&](Table table) {
      if (!replay_.Recorded(kind)) table.title.clear();
      report_.tables.push_back(std::move(table));
    };
    const StatKindOptions& tables = options_.tables[kind];
    const UsageRows callers = CallerUsage(replay_, totals.ledger, kind, scope_);
    NoteUnseenFrees(replay_, kind, report_.notices);
    add(SummaryRecord(replay_, totals, kind));
    if (tables.callers) add(UsageTable(kind, callers, *tables.callers, false, totals));
    if (tables.addresses) {
      NoteSampleOnly(replay_, fmt::format("the {} rows by address", InfoOf(kind).key),
                     report_.notices);
      add(UsageTable(kind, addresses_.TakeRows(kind), *tables.addresses, true, totals));
    }
    add(SummaryText(replay_, totals, kind));
    if (!options_.orders || !InfoOf(kind).in_page_frames) return;
    add(PageOrderRows(callers, replay_.catalog(), replay_.target()));
    Table matrix = PageOrderMatrix(callers, replay_.catalog(), replay_.target());
    matrix.title = Title(matrix.title);
    add(std::move(matrix));
  }

  std::string Title(const std::string& title) const {
    return options_.live ? title + ", outstanding at the end" : title;
  }

  template <typename Rows>
  void Cut(Rows& rows, std::optional<uint64_t> limit, Table& table) const {
    if (!limit) {
      table.text_rows = options_.text_rows;
    } else if (*limit < rows.size()) {
      table.note = fmt::format("The first {} of {} rows.", *limit, rows.size());
      rows.resize(static_cast<size_t>(*limit));
    }
  }

  Table UsageTable(Kind kind, UsageRows rows, const StatTableOptions& choice, bool by_address,
                   const LifetimeTotals& totals) const {
    const KindInfo& info = InfoOf(kind);
    const UsageLayout layout{&replay_,   info.in_page_frames,
                             by_address, options_.raw_ip,
                             lines_,     totals.ledger.has_estimates() && !by_address};
    const std::string place = layout.pages ? "page" : "pointer";
    Table table{.path = fmt::format("{}.{}s", info.key, by_address ? place : "caller"),
                .title = Title(fmt::format("{} allocations by {}", info.adjective,
                                           by_address ? place : "call site")),
                .columns = layout.Columns(options_.addresses_too, totals.pages_by_pointer)};
    std::span<const UsageKey> order = choice.sort;
    if (order.empty() && layout.pages) order = kStatPageOrder;
    if (order.empty()) order = kStatObjectOrder;
    SortUsage(rows, order, replay_.catalog());
    Cut(rows, choice.limit, table);
    // What has no line is counted in a notice, which is printed before the rows are.
    for (size_t i = 0; lines_ && i < rows.size(); ++i)
      lines_->Frames(layout.SiteOf(rows[i]).location);
    table.StreamRows(std::move(rows), layout);
    return table;
  }

  void SortRows(std::vector<RollupRow>& rows, const Grouping& grouping) const {
    std::vector<std::string> keys = options_.rows.sort;
    keys.insert(keys.end(), {"bytes", "hit"});
    for (auto name = keys.rbegin(); name != keys.rend(); ++name) {
      const Dimension* dimension = FindDimension(*name);
      if (const auto part =
              dimension != nullptr ? grouping.Position(dimension->name) : std::nullopt) {
        SortLargestFirst(rows,
                         [part](const RollupRow& row) { return std::tie(row.key.parts[*part]); });
        continue;
      }
      const UsageKey key = FindStatSortKey(Kind::kSlab, *name).value();
      std::stable_sort(rows.begin(), rows.end(), [&](const RollupRow& a, const RollupRow& b) {
        return std::is_gt(CompareUsage(UsageRow::Of({}, a.amounts), UsageRow::Of({}, b.amounts),
                                       key, replay_.catalog()));
      });
    }
  }

  void AddRows(const Ledger& ledger) {
    const Grouping grouping =
        Grouping::OfRows(options_.rows.by, options_.kinds, replay_.catalog(), replay_.target());
    std::vector<RollupRow> rows =
        Rollup(ledger, grouping, [&](EntryId id) { return AmountsIn(scope_, ledger, id); });
    SortRows(rows, grouping);
    Table table{.path = "rows", .title = Title("Allocations by " + grouping.Names())};
    grouping.AddColumns(table.columns);
    table.columns.insert(table.columns.end(), {{"hits", "Hits"},
                                               {"bytes_allocated", "Allocated", Unit::kBytes},
                                               {"bytes_requested", "", Unit::kBytes},
                                               {"bytes_wasted", "Wasted", Unit::kBytes},
                                               {"waste_percent", "Frag", Unit::kPercent},
                                               {"pingpong", "Pingpong"},
                                               {"objects_outstanding", ""},
                                               {"bytes_outstanding", "Outstanding", Unit::kBytes}});
    Cut(rows, options_.rows.limit, table);
    Table stacks = grouping.StacksTable(FirstKeys(rows, kStatStacksShown));
    // The ledger is gone by the time that the rows are printed.
    const bool estimates = ledger.has_estimates();
    if (estimates) table.columns.push_back(kErrorColumn);
    const bool by_cgroup = grouping.Position("cgroup").has_value();
    table.columns.push_back({"bytes_accounted", by_cgroup ? "Accounted" : "", Unit::kBytes});
    if (by_cgroup) table.columns.push_back({"bytes_accounted_at_least", "", Unit::kBytes});
    struct Row : RollupRow {
      uint64_t error;
      AccountedBytes accounted;
    };
    std::vector<Row> whole;
    whole.reserve(rows.size());
    for (RollupRow& sum : rows) {
      const uint64_t error = ledger.ErrorOf(sum.entries, MeasureOf(scope_));
      AccountedBytes accounted;
      for (const EntryId id : sum.entries) {
        accounted.Add(ledger, id, replay_.catalog(), AmountsIn(scope_, ledger, id).bytes_allocated);
      }
      whole.push_back({std::move(sum), error, accounted});
    }
    table.StreamRows(std::move(whole), [grouping, estimates, by_cgroup](const Row& sum,
                                                                        TableRow& row) {
      const auto bytes = [&](uint64_t n) { return BytesCell(grouping.target(), sum.key.kind, n); };
      const Amounts& all = sum.amounts;
      grouping.AddCells(row, sum.key);
      row.insert(row.end(),
                 {all.allocations, bytes(all.bytes_allocated), bytes(all.bytes_requested),
                  bytes(all.bytes_wasted), Percent(all.bytes_wasted, all.bytes_allocated),
                  all.pingpong, all.outstanding, bytes(all.bytes_outstanding)});
      if (estimates) row.emplace_back(sum.error);
      row.push_back(sum.accounted.is_whole() ? bytes(sum.accounted.known) : Value());
      if (by_cgroup) row.push_back(bytes(sum.accounted.known));
    });
    report_.tables.push_back(std::move(table));
    report_.tables.push_back(std::move(stacks));
  }

  Replay& replay_;
  StatOptions options_;
  UsageScope scope_;
  AddressUsage addresses_;
  std::shared_ptr<SourceLines> lines_;
  Report report_;
};

}  // namespace

std::optional<UsageKey> FindStatSortKey(Kind kind, std::string_view name) {
  for (const StatSortKey& key : StatSortKeys(kind)) {
    if (EqualsIgnoringCase(key.name, Trim(name))) return key.key;
  }
  return std::nullopt;
}

std::string StatSortKeyNames(Kind kind) {
  std::string names;
  for (const StatSortKey& key : StatSortKeys(kind)) {
    names.append(names.empty() ? "" : ", ").append(key.name);
  }
  return names;
}

bool IsStatRowsSortKey(const Dimensions& by, std::string_view name) {
  if (const Dimension* dimension = FindDimension(name)) {
    return dimension->name == "kind" || std::find(by.begin(), by.end(), dimension) != by.end();
  }
  return FindStatSortKey(Kind::kSlab, name).value_or(UsageKey::kAddress) != UsageKey::kAddress;
}

Report MakeStatReport(Replay& replay, const StatOptions& options) {
  return StatBuilder(replay, options).Build();
}

Report MakeStatCallersReport(Replay& replay, const StatOptions& options,
                             const LifetimeTotals& totals) {
  return StatBuilder(replay, options).Build(totals);
}

}  // namespace kmem
