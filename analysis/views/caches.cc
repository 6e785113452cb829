#include "kmem/analysis/views/caches.h"

#include <algorithm>
#include <array>
#include <bit>
#include <set>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/query/rollup.h"
#include "kmem/analysis/views/trust.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// Where each band of lifetimes starts.
constexpr std::array<uint64_t, 9> kLifetimeBandsNs = {
    0, 1'000, 10'000, 100'000, 1'000'000, 10'000'000, 100'000'000, 1'000'000'000, 10'000'000'000};
constexpr size_t kHistogramBarWidth = 30;

// How long the objects lived that a free event ended.
struct Lifetimes {
  std::array<uint64_t, kLifetimeBandsNs.size()> by_band{};
  uint64_t short_lived = 0;
  uint64_t bytes_short_lived = 0;
};

struct CacheUse : RollupRow, Lifetimes {
  bool cache_inferred = false;

  uint64_t number() const { return static_cast<uint64_t>(key.parts.back().number.value_or(0)); }
};

constexpr Dimension kRequestedSize = {.key = [](const Subject& s) {
  return KeyPart{.number =
                     static_cast<int64_t>(std::min<uint64_t>(s.origin.bytes_requested, INT64_MAX))};
}};
// The exponent of the power of two that the request fits in.
constexpr Dimension kRequestedMagnitude = {.key = [](const Subject& s) {
  const uint64_t asked = std::min(s.origin.bytes_requested, uint64_t{1} << 63);
  return KeyPart{.number = std::countr_zero(std::bit_ceil(asked))};
}};

std::string HistogramBar(uint64_t count, uint64_t largest) {
  if (count == 0) return "";
  const double share = static_cast<double>(count) / static_cast<double>(largest);
  return std::string(std::max<size_t>(1, static_cast<size_t>(share * kHistogramBarWidth)), '#');
}

std::vector<Column> CacheUseColumns() {
  return {{"allocations", "Allocations"},
          {"bytes_requested", "", Unit::kBytes},
          {"bytes_allocated", "Allocated", Unit::kBytes},
          {"bytes_wasted", "Wasted", Unit::kBytes},
          {"waste_percent", "Waste", Unit::kPercent},
          {"objects_outstanding", ""},
          {"bytes_outstanding", "Outstanding", Unit::kBytes},
          {"short_lived", "Short-lived"},
          {"inferred_frees", ""},
          {"lifetimes", ""}};
}

TableRow CacheUseCells(const CacheUse& use) {
  const Amounts& sum = use.amounts;
  return {sum.allocations,
          sum.bytes_requested,
          sum.bytes_allocated,
          sum.bytes_wasted,
          Percent(sum.bytes_wasted, sum.bytes_allocated),
          sum.outstanding,
          sum.bytes_outstanding,
          use.short_lived,
          sum.inferred_frees,
          Value::List(use.by_band.begin(), use.by_band.end())};
}

// With slab debugging the size in an event includes red zones, and is no class's.
bool IsPlainSizeClass(uint64_t bytes) {
  return std::has_single_bit(bytes) || bytes == 96 || bytes == 192;
}

class CachesAnalysis : public Analysis {
 public:
  CachesAnalysis(Replay& replay, const CachesOptions& options)
      : replay_(replay), catalog_(replay.catalog()), options_(options) {}

  LifetimeOptions needs() const override { return {Kind::kSlab, {.cache = true}}; }

  void OnFree(const Allocation& allocation, const Origin& origin, const Free& free,
              Portion portion) override {
    if (origin.kind != Kind::kSlab || free.inferred) return;
    const uint64_t lifetime_ns = free.time_ns - std::min(allocation.time_ns, free.time_ns);
    size_t band = 0;
    for (size_t i = 1; i < kLifetimeBandsNs.size(); ++i) {
      band += static_cast<size_t>(lifetime_ns >= kLifetimeBandsNs[i]);
    }
    Lifetimes& lifetimes = lifetimes_[allocation.entry];
    const auto is_short = lifetime_ns < options_.short_lived_ns ? origin.weight() : 0;
    lifetimes.by_band[band] += origin.weight();
    lifetimes.short_lived += is_short;
    lifetimes.bytes_short_lived += is_short * portion.bytes;
  }

  Report MakeReport(const LifetimeTotals& totals) override {
    ledger_ = &totals.ledger;
    const std::vector<CacheUse> whole = Uses({});
    const CacheUse all = whole.empty() ? CacheUse() : whole.front();
    Report report{.tables = {Summary(all), Caches(), SizeClasses(), Sizes(all.amounts),
                             LifetimesTable(all), Churn(), NearMisses()}};
    NoteUnrecorded(replay_, Kind::kSlab, report.notices);
    NoteUnseenFrees(replay_, Kind::kSlab, report.notices);
    return report;
  }

 private:
  Grouping By(Dimensions by) const {
    return {std::move(by), Kind::kSlab, catalog_, replay_.target()};
  }

  std::vector<CacheUse> Uses(Dimensions by, bool kmalloc_only = false) const {
    const auto amounts = [&](EntryId id) {
      const bool counts = !kmalloc_only || ledger_->origin(id).role == EventRole::kKmalloc;
      return counts ? ledger_->amounts(id) : Amounts();
    };
    std::vector<CacheUse> uses;
    for (RollupRow& row : Rollup(*ledger_, By(std::move(by)), amounts)) {
      CacheUse& use = uses.emplace_back(CacheUse{std::move(row)});
      for (const EntryId id : use.entries) {
        const Lifetimes more = lifetimes_[id];
        for (size_t i = 0; i < more.by_band.size(); ++i) use.by_band[i] += more.by_band[i];
        use.short_lived += more.short_lived;
        use.bytes_short_lived += more.bytes_short_lived;
        use.cache_inferred = use.cache_inferred || ledger_->origin(id).cache_inferred;
      }
    }
    return uses;
  }

  Table Summary(const CacheUse& all) const {
    Table table{.path = "summary",
                .title = "Slab allocations",
                .form = Table::Form::kRecord,
                .columns = CacheUseColumns(),
                .rows = {CacheUseCells(all)}};
    table.AddField({"short_lived_ns", "Short-lived is under", Unit::kDuration},
                   options_.short_lived_ns);
    return table;
  }

  Table Caches() const {
    // The size keeps apart the caches that have no name.
    std::vector<CacheUse> uses = Uses(ParseDimensions("cache,size"));
    SortLargestFirst(uses, [](const CacheUse& use) { return use.amounts.bytes_allocated; });
    Table table{.path = "caches",
                .title = "By cache",
                .columns = CacheUseColumns(),
                .text_rows = options_.text_rows};
    table.columns.insert(
        table.columns.end(),
        {{"object_bytes", "Size"}, {"cache", ""}, {"cache_inferred", ""}, {"", "Cache"}});
    const bool has_aliases = catalog_.caches().has_aliases();
    if (has_aliases) table.columns.push_back({"aliases", "Also named"});
    for (const CacheUse& use : uses) {
      const std::optional<std::string>& cache = use.key.parts.front().name;
      TableRow& row = table.rows.emplace_back(CacheUseCells(use));
      row.insert(row.end(), {use.number(), cache, use.cache_inferred,
                             cache.value_or("unknown") + (use.cache_inferred ? " *" : "")});
      if (has_aliases) row.push_back(AliasesCell(catalog_, cache));
      if (use.cache_inferred) {
        table.note = "* Inferred from the size of a kmalloc, the site's frees, or slabinfo.";
      }
    }
    return table;
  }

  Table SizeClasses() const {
    Table table{
        .path = "size_classes", .title = "kmalloc by size class", .columns = CacheUseColumns()};
    table.columns.insert(table.columns.begin(), {"object_bytes", "Class", Unit::kBytes});
    for (const CacheUse& use : Uses(ParseDimensions("size"), /*kmalloc_only=*/true)) {
      TableRow& row = table.rows.emplace_back(CacheUseCells(use));
      row.insert(row.begin(), use.number());
    }
    return table;
  }

  Table Sizes(const Amounts& all) const {
    const std::vector<CacheUse> uses = Uses({&kRequestedMagnitude});
    uint64_t largest = 0;
    for (const CacheUse& use : uses) largest = std::max(largest, use.amounts.allocations);
    Table table{.path = "sizes",
                .title = "Requested sizes",
                .columns = {{"up_to_bytes", "Up to", Unit::kBytes},
                            {"allocations", "Allocations"},
                            {"bytes_requested", "Requested", Unit::kBytes},
                            {"percent", "Share", Unit::kPercent},
                            {"", "Histogram"}}};
    for (const CacheUse& use : uses) {
      const uint64_t count = use.amounts.allocations;
      table.rows.push_back({uint64_t{1} << use.number(), count, use.amounts.bytes_requested,
                            Percent(count, all.allocations), HistogramBar(count, largest)});
    }
    return table;
  }

  static Table LifetimesTable(const CacheUse& use) {
    const Amounts& all = use.amounts;
    Table table{.path = "lifetimes",
                .title = "Lifetimes",
                .columns = {{"end", ""},
                            {"from_ns", "", Unit::kDuration},
                            {"", "Lifetime"},
                            {"allocations", "Allocations"},
                            {"percent", "Share", Unit::kPercent},
                            {"", "Histogram"}}};
    const uint64_t largest = std::max({*std::max_element(use.by_band.begin(), use.by_band.end()),
                                       all.inferred_frees, all.outstanding});
    const auto add = [&](const char* end, Value from_ns, std::string label, uint64_t count) {
      table.rows.push_back({end, std::move(from_ns), std::move(label), count,
                            Percent(count, all.allocations), HistogramBar(count, largest)});
    };
    for (size_t band = 0; band < kLifetimeBandsNs.size(); ++band) {
      add("freed", kLifetimeBandsNs[band],
          band + 1 < kLifetimeBandsNs.size() ? "under " + FormatDuration(kLifetimeBandsNs[band + 1])
                                             : "longer",
          use.by_band[band]);
    }
    add("inferred", Value(), "freed with no event", all.inferred_frees);
    add("outstanding", Value(), "outstanding", all.outstanding);
    return table;
  }

  Table Churn() const {
    const Grouping by_site = By(ParseDimensions("site"));
    std::vector<CacheUse> uses = Uses(ParseDimensions("site"));
    SortLargestFirst(uses, [](const CacheUse& use) { return use.short_lived; });
    Table table{.path = "churn",
                .title = "Churn: objects freed within " + FormatDuration(options_.short_lived_ns),
                .columns = {{"short_lived", "Short-lived"},
                            {"allocations", "Of"},
                            {"percent", "Share", Unit::kPercent},
                            {"bytes_short_lived", "Bytes", Unit::kBytes}},
                .text_rows = options_.text_rows};
    by_site.AddColumns(table.columns);
    for (const CacheUse& use : uses) {
      if (use.short_lived == 0) break;
      table.rows.push_back({use.short_lived, use.amounts.allocations,
                            Percent(use.short_lived, use.amounts.allocations),
                            use.bytes_short_lived});
      by_site.AddCells(table.rows.back(), use.key);
    }
    return table;
  }

  // The classes that this kernel is known to have. The smallest, and those of 96 and 192 bytes,
  // depend on the architecture; every power of two above the smallest exists.
  std::set<uint64_t> KnownSizeClasses() const {
    std::set<uint64_t> classes;
    for (const OriginId id : catalog_.origins()) {
      const Origin& origin = catalog_.origin(id);
      if (origin.role == EventRole::kKmalloc && IsPlainSizeClass(origin.bytes_allocated)) {
        classes.insert(origin.bytes_allocated);
      }
    }
    for (const KnownCache& cache : catalog_.caches().all()) {
      if (const std::optional<uint64_t> size = KmallocClassOf(cache.name)) classes.insert(*size);
    }
    for (int shift = 0; shift < 64 && !classes.empty(); ++shift) {
      if (const uint64_t size = uint64_t{1} << shift; size > *classes.begin()) classes.insert(size);
    }
    return classes;
  }

  Table NearMisses() const {
    struct Miss {
      RowKey key;
      uint64_t allocations, requested, allocated, smaller;
      uint64_t saved() const { return allocations * (allocated - smaller); }
    };
    const std::set<uint64_t> classes = KnownSizeClasses();
    const Grouping by_site = By(ParseDimensions("site"));
    std::vector<Miss> misses;
    for (const CacheUse& use : Uses({FindDimension("site"), &kRequestedSize, FindDimension("size")},
                                    /*kmalloc_only=*/true)) {
      const uint64_t requested = ledger_->origin(use.entries.front()).bytes_requested;
      const auto above = classes.lower_bound(requested);
      if (above == classes.begin() || above == classes.end() || *above != use.number()) continue;
      const uint64_t smaller = *std::prev(above);
      if (requested - smaller <= options_.within_bytes.value_or(smaller / 8)) {
        misses.push_back({use.key, use.amounts.allocations, requested, *above, smaller});
      }
    }
    SortLargestFirst(misses, [](const Miss& miss) { return miss.saved(); });

    Table table{.path = "near_misses",
                .title = "Sites that would drop a size class by asking for a little less",
                .columns = {{"bytes_saved", "Would save", Unit::kBytes},
                            {"allocations", "Allocations"},
                            {"object_requested_bytes", "Asks"},
                            {"object_bytes", "Gets"},
                            {"trim_bytes", "Trim by"},
                            {"smaller_class_bytes", "To get"}},
                .text_rows = options_.text_rows};
    by_site.AddColumns(table.columns);
    for (const Miss& miss : misses) {
      table.rows.push_back({miss.saved(), miss.allocations, miss.requested, miss.allocated,
                            miss.requested - miss.smaller, miss.smaller});
      by_site.AddCells(table.rows.back(), miss.key);
    }
    return table;
  }

  Replay& replay_;
  const Catalog& catalog_;
  CachesOptions options_;
  ById<EntryId, Lifetimes> lifetimes_;
  const Ledger* ledger_ = nullptr;
};

}  // namespace

std::unique_ptr<Analysis> MakeCachesAnalysis(Replay& replay, const CachesOptions& options) {
  return std::make_unique<CachesAnalysis>(replay, options);
}

Report MakeCachesReport(Replay& replay, const CachesOptions& options) {
  return CachesAnalysis(replay, options).Run(replay);
}

}  // namespace kmem
