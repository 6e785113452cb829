#include "kmem/analysis/views/stat.h"

#include <fmt/core.h>

#include <array>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/views/allocator_summary.h"
#include "kmem/analysis/views/page_orders.h"
#include "kmem/analysis/views/source_lines.h"
#include "kmem/analysis/views/trust.h"

namespace kmem {
namespace {

struct StatSortKey {
  std::string_view name;
  UsageKey key;
};

constexpr auto kStatSlabKeys = std::to_array<StatSortKey>({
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
constexpr std::array kStatSlabOrder = {UsageKey::kFragmentation, UsageKey::kHits, UsageKey::kBytes};
constexpr std::array kStatPageOrder = {UsageKey::kBytes, UsageKey::kHits};

std::span<const StatSortKey> StatSortKeys(Allocator allocator) {
  return allocator == Allocator::kSlab ? kStatSlabKeys : kStatPageKeys;
}

class StatBuilder {
 public:
  StatBuilder(Replay& replay, const StatOptions& options)
      : replay_(replay),
        options_(options),
        catalog_(replay.catalog()),
        target_(replay.capture().facts().target),
        scope_(options.live ? UsageScope::kOutstanding : UsageScope::kAll),
        addresses_(scope_),
        lines_(replay.names()) {}

  Report Build() {
    std::vector<LifetimeObserver*> observers;
    if ((options_.slab && options_.slab->addresses) ||
        (options_.page && options_.page->addresses)) {
      observers.push_back(&addresses_);
    }
    return Build(replay_.Run(observers, needs()));
  }

  Report Build(const LifetimeTotals& totals) {
    totals_ = totals;
    if (options_.slab) AddSlabTables(*options_.slab);
    if (options_.page) AddPageTables(*options_.page);
    NoteUnrecorded(replay_, needs(), report_.notices);
    return std::move(report_);
  }

 private:
  LifetimeOptions needs() const {
    return {.slab = options_.slab.has_value(), .page = options_.page.has_value()};
  }

  void AddSlabTables(const StatAllocatorOptions& tables) {
    constexpr Allocator kSlab = Allocator::kSlab;
    const std::vector<UsageRow> all = CallerUsage(totals_, catalog_, kSlab, UsageScope::kAll);
    NoteUnseenFrees(replay_, kSlab, report_.notices);
    Add(kSlab, SlabSummaryRecord(replay_, totals_, all));
    if (tables.callers) {
      Add(kSlab, SlabTable(CallerUsage(totals_, catalog_, kSlab, scope_), *tables.callers, false));
    }
    if (tables.addresses) Add(kSlab, SlabTable(addresses_.Rows(kSlab), *tables.addresses, true));
    Add(kSlab, SlabSummaryText(replay_, totals_, all));
  }

  void AddPageTables(const StatAllocatorOptions& tables) {
    constexpr Allocator kPage = Allocator::kPage;
    const std::vector<UsageRow> callers = CallerUsage(totals_, catalog_, kPage, scope_);
    NoteUnseenFrees(replay_, kPage, report_.notices);
    Add(kPage, PageSummaryRecord(replay_, totals_));
    if (tables.callers) Add(kPage, PageTable(callers, *tables.callers, false));
    if (tables.addresses) Add(kPage, PageTable(addresses_.Rows(kPage), *tables.addresses, true));
    Add(kPage, PageSummaryText(replay_, totals_));
    if (!options_.orders) return;
    Add(kPage, PageOrderRows(callers, catalog_, target_));
    Table matrix = PageOrderMatrix(callers, catalog_, target_);
    matrix.title = Title(matrix.title);
    Add(kPage, std::move(matrix));
  }

  // Programs get the same keys from every capture, but people are spared tables of zeros.
  void Add(Allocator allocator, Table table) {
    if (!replay_.Recorded(allocator)) table.title.clear();
    report_.tables.push_back(std::move(table));
  }

  std::string Title(const std::string& title) const {
    return options_.live ? title + ", outstanding at the end" : title;
  }

  // Cuts the rows before they become cells, of which a table by address can have millions.
  void Choose(std::vector<UsageRow>& rows, const StatTableOptions& choice,
              std::span<const UsageKey> default_order, Table& table) const {
    SortUsage(rows, choice.sort.empty() ? default_order : choice.sort, catalog_);
    if (!choice.limit) {
      table.text_rows = options_.text_rows;
    } else if (*choice.limit < rows.size()) {
      table.note = fmt::format("The first {} of {} rows.", *choice.limit, rows.size());
      rows.resize(static_cast<size_t>(*choice.limit));
    }
  }

  Table SlabTable(std::vector<UsageRow> rows, const StatTableOptions& choice, bool by_address) {
    Table table{.path = by_address ? "slab.pointers" : "slab.callers",
                .title = Title(by_address ? "Slab allocations by pointer"
                                          : "Slab allocations by call site")};
    Choose(rows, choice, kStatSlabOrder, table);
    if (by_address) table.columns.push_back({"ptr", "Pointer"});
    AddCallerColumns(table, by_address);
    table.columns.insert(table.columns.end(), {{"hits", "Hits"},
                                               {"bytes_allocated", "Allocated"},
                                               {"", "Per"},
                                               {"bytes_requested", "Requested"},
                                               {"", "Per"},
                                               {"bytes_wasted", "Wasted"},
                                               {"waste_percent", "Frag", Unit::kPercent},
                                               {"pingpong", "Pingpong"}});
    AddSourceColumns(table);
    for (const auto& [origin, address, usage] : rows) {
      std::vector<Value>& row = table.rows.emplace_back();
      row.reserve(table.columns.size());
      if (by_address) row.push_back(HexCell(address));
      AddCallerCells(row, origin);
      row.insert(row.end(), {usage.hits, usage.bytes_allocated, usage.bytes_allocated / usage.hits,
                             usage.bytes_requested, usage.bytes_requested / usage.hits,
                             usage.bytes_wasted(), usage.waste_percent(), usage.pingpong});
      AddSourceCells(row, origin);
    }
    return table;
  }

  Table PageTable(std::vector<UsageRow> rows, const StatTableOptions& choice, bool by_address) {
    Table table{
        .path = by_address ? "page.pages" : "page.callers",
        .title = Title(by_address ? "Page allocations by page" : "Page allocations by call site")};
    Choose(rows, choice, kStatPageOrder, table);
    if (by_address) {
      // People are not shown a column that is unknown throughout.
      const bool has_layout = replay_.capture().page_layout().has_value();
      table.columns.push_back({"pfn", totals_.pages_by_pointer ? "" : "PFN", Unit::kHex});
      table.columns.push_back({"page", totals_.pages_by_pointer || has_layout ? "Page" : ""});
    }
    AddCallerColumns(table, by_address);
    table.columns.insert(table.columns.end(), {{"hits", "Hits"},
                                               {"bytes", "Size", Unit::kBytes},
                                               {"order", "Order"},
                                               {"migratetype", "Migrate type"},
                                               {"gfp", "GFP flags"}});
    AddSourceColumns(table);
    for (const auto& [id, address, usage] : rows) {
      const Origin& origin = catalog_.origin(id);
      std::vector<Value>& row = table.rows.emplace_back();
      row.reserve(table.columns.size());
      if (by_address) AddPageCells(row, address, origin);
      AddCallerCells(row, id);
      row.insert(row.end(),
                 {usage.hits, PageBytesCell(target_, usage.bytes_allocated), origin.order,
                  MigrateTypeCell(target_, origin.migratetype), origin.gfp});
      AddSourceCells(row, id);
    }
    return table;
  }

  void AddPageCells(std::vector<Value>& row, uint64_t address, const Origin& origin) const {
    const std::optional<PageLayout>& layout = replay_.capture().page_layout();
    if (origin.by_pointer) {
      row.insert(row.end(), {Value(), HexCell(address)});
    } else {
      row.insert(row.end(), {address, HexCell(layout ? layout->PfnToPage(address) : std::nullopt)});
    }
  }

  void AddCallerColumns(Table& table, bool by_address) const {
    AddSiteColumns(table.columns, by_address ? "Last caller" : "Call site");
    table.columns.push_back({"callsite_address", options_.addresses_too ? "Address" : ""});
  }

  void AddCallerCells(std::vector<Value>& row, OriginId origin) const {
    const Site& site = catalog_.site(catalog_.origin(origin).site);
    const Value address = SiteAddressCell(site);
    if (options_.raw_ip && !address.is_null()) {
      row.insert(row.end(), {address, site.Module(), address});
    } else {
      AddSiteCells(row, site);
    }
    row.push_back(address);
  }

  void AddSourceColumns(Table& table) const {
    if (options_.lines) table.columns.insert(table.columns.end(), {{"", "Source"}, {"source", ""}});
  }

  void AddSourceCells(std::vector<Value>& row, OriginId origin) {
    if (!options_.lines) return;
    const Location& location = catalog_.site(catalog_.origin(origin).site).location;
    row.emplace_back(lines_.Text(location));
    row.push_back(lines_.Json(location));
  }

  Replay& replay_;
  const StatOptions& options_;
  const Catalog& catalog_;
  const Target& target_;
  UsageScope scope_;
  AddressUsage addresses_;
  SourceLines lines_;
  LifetimeTotals totals_;
  Report report_;
};

}  // namespace

std::optional<UsageKey> FindStatSortKey(Allocator allocator, std::string_view name) {
  for (const StatSortKey& key : StatSortKeys(allocator)) {
    if (key.name == name) return key.key;
  }
  return std::nullopt;
}

std::string StatSortKeyNames(Allocator allocator) {
  std::string names;
  for (const StatSortKey& key : StatSortKeys(allocator)) {
    names.append(names.empty() ? "" : ", ").append(key.name);
  }
  return names;
}

Report MakeStatReport(Replay& replay, const StatOptions& options) {
  return StatBuilder(replay, options).Build();
}

Report MakeStatCallersReport(Replay& replay, const StatOptions& options,
                             const LifetimeTotals& totals) {
  return StatBuilder(replay, options).Build(totals);
}

}  // namespace kmem
