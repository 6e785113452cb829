#include "kmem/analysis/views/leak_rows.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "kmem/analysis/query/columns.h"

namespace kmem {
namespace {

// The columns and cells. A table's stream keeps a copy.
struct LeakLayout {
  Grouping grouping;
  const Catalog* catalog;
  std::shared_ptr<const SnapshotGrowth> growth;
  std::shared_ptr<SourceLines> lines;
  bool has_times;
  bool estimates;

  bool has_caches() const { return grouping.kinds().Has(Kind::kSlab); }
  bool has_pages() const { return grouping.kinds().Has(Kind::kPage); }
  bool adds_cache() const { return has_caches() && !grouping.Position("cache"); }
  bool has_aliases() const { return has_caches() && catalog->caches().has_aliases(); }
  const Location& LocationOf(const LeakRow& row) const {
    return catalog->site(catalog->origin(row.origins.front()).site).location;
  }

  std::vector<Column> Columns(bool shows_doubts) const {
    const std::optional<Kind>& kind = grouping.only_kind();
    std::vector<Column> columns = {{"bytes", "Bytes", Unit::kBytes},
                                   {"objects", kind ? InfoOf(*kind).count_title : "Count"},
                                   {"oldest_age_ns", has_times ? "Oldest" : "", Unit::kDuration},
                                   {"youngest_age_ns", "", Unit::kDuration},
                                   {"trend", has_times ? "Trend" : ""},
                                   {"objects_by_quarter", ""},
                                   {"inferred_frees", ""},
                                   {"trust", "Trust"},
                                   {"doubts", ""}};
    if (!kind) columns.insert(columns.end(), {{"bytes_allocated", ""}, {"bytes_outstanding", ""}});
    if (has_caches()) {
      columns.insert(columns.end(), {{"slabinfo_objects_change", ""}, {"cache_inferred", ""}});
    }
    if (has_pages()) columns.push_back({"pages", ""});
    grouping.AddColumns(columns);
    if (adds_cache()) columns.insert(columns.end(), {{"cache", ""}, {"", "Cache"}});
    if (has_aliases()) columns.push_back({"aliases", adds_cache() ? "" : "Also named"});
    columns.push_back({"", shows_doubts ? "Doubts" : ""});
    if (lines) columns.insert(columns.end(), {{"source", ""}, {"", "Source"}});
    const bool by_cgroup = grouping.Position("cgroup").has_value();
    columns.push_back({"bytes_accounted", by_cgroup ? "Accounted" : "", Unit::kBytes});
    if (by_cgroup) columns.push_back({"bytes_accounted_at_least", "", Unit::kBytes});
    if (estimates) columns.insert(columns.begin() + 1, kErrorColumn);
    return columns;
  }

  void operator()(const LeakRow& row, TableRow& cells) const {
    std::set<std::optional<std::string>> caches;
    bool cache_inferred = false;
    for (const OriginId id : row.origins) {
      caches.insert(catalog->origin(id).cache);
      cache_inferred = cache_inferred || catalog->origin(id).cache_inferred;
    }
    const std::optional<std::string> cache = caches.size() == 1 ? *caches.begin() : std::nullopt;

    const Survivors& sum = row.sum;
    const auto bytes = [&](uint64_t n) { return BytesCell(grouping.target(), row.key.kind, n); };
    cells = {bytes(sum.bytes),
             sum.objects,
             has_times ? sum.oldest_age_ns : Value(),
             has_times ? sum.youngest_age_ns : Value(),
             has_times ? sum.Trend(row.may_grow) : Value(),
             Value::List(sum.objects_by_quarter.begin(), sum.objects_by_quarter.end()),
             row.inferred_frees,
             row.doubts.Trust(),
             row.doubts.Keys()};
    if (!grouping.only_kind())
      cells.insert(cells.end(), {bytes(row.bytes_allocated), bytes(sum.bytes)});
    if (has_caches()) {
      cells.emplace_back(cache ? growth->ObjectsChange(*cache) : std::nullopt);
      cells.emplace_back(cache.has_value() && cache_inferred);
    }
    if (has_pages()) cells.push_back(InfoOf(row.key.kind).in_page_frames ? sum.pages : Value());
    grouping.AddCells(cells, row.key);
    if (adds_cache()) {
      Value label = caches.size() == 1 ? Value(cache) : fmt::format("({} caches)", caches.size());
      cells.insert(cells.end(), {cache, row.key.kind == Kind::kSlab ? label : ""});
    }
    if (has_aliases()) cells.push_back(AliasesCell(*catalog, cache));
    cells.emplace_back(row.own_doubts.Text());
    if (lines)
      cells.insert(cells.end(), {lines->Json(LocationOf(row)), lines->Text(LocationOf(row))});
    cells.push_back(row.accounted.is_whole() ? bytes(row.accounted.known) : Value());
    if (grouping.Position("cgroup")) cells.push_back(bytes(row.accounted.known));
    if (estimates) cells.insert(cells.begin() + 1, row.bytes_error);
  }
};

}  // namespace

Table LeakRowsTable(std::vector<LeakRow> rows, const Grouping& grouping, Replay& replay,
                    const std::shared_ptr<const SnapshotGrowth>& growth,
                    const std::shared_ptr<SourceLines>& lines) {
  const bool has_sites = grouping.Position("site") || grouping.Position("stack");
  const LeakLayout layout{grouping,
                          &replay.catalog(),
                          growth,
                          has_sites ? lines : nullptr,
                          !IsKmemleakReport(replay.capture()),
                          !rows.empty() && rows.front().bytes_error};
  bool own_doubts = false;
  for (const LeakRow& row : rows) {
    own_doubts = own_doubts || !row.own_doubts.Text().empty();
    // What has no line is counted in a notice, which is printed before the rows are.
    if (layout.lines) lines->Frames(layout.LocationOf(row));
  }
  Table table{.columns = layout.Columns(own_doubts)};
  table.StreamRows(std::move(rows), layout);
  return table;
}

}  // namespace kmem
