#include "kmem/analysis/views/caches.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <set>

#include "kmem/analysis/census/proc_files.h"
#include "kmem/analysis/views/grouping.h"
#include "kmem/analysis/views/trust.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// Where each band of lifetimes starts.
constexpr std::array<uint64_t, 9> kLifetimeBandsNs = {
    0, 1'000, 10'000, 100'000, 1'000'000, 10'000'000, 100'000'000, 1'000'000'000, 10'000'000'000};
constexpr size_t kHistogramBarWidth = 30;

// allocations = the sum of lifetimes + inferred_frees + outstanding.
struct CacheUse {
  uint64_t allocations = 0;
  uint64_t bytes_requested = 0;
  uint64_t bytes_allocated = 0;
  uint64_t bytes_wasted = 0;
  uint64_t outstanding = 0;
  uint64_t bytes_outstanding = 0;
  uint64_t inferred_frees = 0;
  uint64_t short_lived = 0;
  uint64_t bytes_short_lived = 0;
  std::array<uint64_t, kLifetimeBandsNs.size()> lifetimes{};
  bool cache_inferred = false;

  void Add(const CacheUse& more) {
    allocations += more.allocations;
    bytes_requested += more.bytes_requested;
    bytes_allocated += more.bytes_allocated;
    bytes_wasted += more.bytes_wasted;
    outstanding += more.outstanding;
    bytes_outstanding += more.bytes_outstanding;
    inferred_frees += more.inferred_frees;
    short_lived += more.short_lived;
    bytes_short_lived += more.bytes_short_lived;
    for (size_t i = 0; i < lifetimes.size(); ++i) lifetimes[i] += more.lifetimes[i];
    cache_inferred = cache_inferred || more.cache_inferred;
  }
};

// The entries of `sums`, the largest `weight` first and otherwise in the map's order.
template <typename Key, typename Weight>
auto HeaviestUses(const std::map<Key, CacheUse>& sums, Weight weight) {
  std::vector<const std::pair<const Key, CacheUse>*> entries;
  entries.reserve(sums.size());
  for (const auto& entry : sums) entries.push_back(&entry);
  std::stable_sort(entries.begin(), entries.end(),
                   [&](const auto* a, const auto* b) { return weight(*a) > weight(*b); });
  return entries;
}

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

std::vector<Value> CacheUseCells(const CacheUse& use) {
  return {use.allocations,
          use.bytes_requested,
          use.bytes_allocated,
          use.bytes_wasted,
          Percent(use.bytes_wasted, use.bytes_allocated),
          use.outstanding,
          use.bytes_outstanding,
          use.short_lived,
          use.inferred_frees,
          Value::List(use.lifetimes.begin(), use.lifetimes.end())};
}

// With slab debugging the size in an event includes red zones, and is no class's.
bool IsPlainSizeClass(uint64_t bytes) {
  return std::has_single_bit(bytes) || bytes == 96 || bytes == 192;
}

class CachesAnalysis : public Analysis {
 public:
  CachesAnalysis(Replay& replay, const CachesOptions& options)
      : replay_(replay), catalog_(replay.catalog()), options_(options) {}

  LifetimeOptions needs() const override { return {.page = false}; }

  void OnAllocate(const Allocation& allocation, const Origin& origin) override {
    if (origin.allocator() != Allocator::kSlab) return;
    if (by_origin_.size() <= allocation.origin) by_origin_.resize(allocation.origin + 1);
    ++by_origin_[allocation.origin].allocations;
  }

  void OnFree(const Allocation& allocation, const Origin& origin, const Free& free,
              Portion /*portion*/) override {
    if (origin.allocator() != Allocator::kSlab) return;
    CacheUse& use = by_origin_[allocation.origin];
    if (free.inferred()) {
      ++use.inferred_frees;
      return;
    }
    const uint64_t lifetime_ns = free.time_ns - std::min(allocation.time_ns, free.time_ns);
    size_t band = 0;
    for (size_t i = 1; i < kLifetimeBandsNs.size(); ++i) {
      band += static_cast<size_t>(lifetime_ns >= kLifetimeBandsNs[i]);
    }
    ++use.lifetimes[band];
    use.short_lived += static_cast<uint64_t>(lifetime_ns < options_.short_lived_ns);
  }

  void OnOutstanding(const Allocation& allocation, const Origin& origin,
                     Portion /*portion*/) override {
    if (origin.allocator() == Allocator::kSlab) ++by_origin_[allocation.origin].outstanding;
  }

  Report MakeReport(const LifetimeTotals& /*totals*/) override {
    CacheUse all;
    for (OriginId id = 0; id < by_origin_.size(); ++id) {
      if (by_origin_[id].allocations == 0) continue;
      used_.push_back(id);
      FillBytes(by_origin_[id], catalog_.origin(id));
      all.Add(by_origin_[id]);
    }
    Report report{.tables = {Summary(all), Caches(), SizeClasses(), Sizes(all), Lifetimes(all),
                             Churn(), NearMisses()}};
    NoteUnrecorded(replay_, needs(), report.notices);
    NoteUnseenFrees(replay_, Allocator::kSlab, report.notices);
    return report;
  }

 private:
  static void FillBytes(CacheUse& use, const Origin& origin) {
    const uint64_t size = origin.bytes_allocated;
    use.bytes_requested = use.allocations * origin.bytes_requested;
    use.bytes_allocated = use.allocations * size;
    use.bytes_wasted = use.allocations * (size - std::min(origin.bytes_requested, size));
    use.bytes_outstanding = use.outstanding * size;
    use.bytes_short_lived = use.short_lived * size;
    use.cache_inferred = origin.cache && origin.cache_inferred;
  }

  Group SiteOf(OriginId id) const { return GroupOf(catalog_, GroupBy::kSite, id, 0, 0); }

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
    std::map<std::pair<std::optional<std::string>, uint64_t>, CacheUse> sums;
    for (const OriginId id : used_) {
      const Origin& origin = catalog_.origin(id);
      sums[{origin.cache, origin.bytes_allocated}].Add(by_origin_[id]);
    }
    Table table{.path = "caches",
                .title = "By cache",
                .columns = CacheUseColumns(),
                .text_rows = options_.text_rows};
    table.columns.insert(
        table.columns.end(),
        {{"object_bytes", "Size"}, {"cache", ""}, {"cache_inferred", ""}, {"", "Cache"}});
    for (const auto* entry :
         HeaviestUses(sums, [](const auto& sum) { return sum.second.bytes_allocated; })) {
      const auto& [cache, size] = entry->first;
      const bool inferred = entry->second.cache_inferred;
      std::vector<Value>& row = table.rows.emplace_back(CacheUseCells(entry->second));
      row.insert(row.end(),
                 {size, cache, inferred, cache.value_or("unknown") + (inferred ? " *" : "")});
      if (inferred) table.note = "* Inferred from the size of a kmalloc, or from the site's frees.";
    }
    return table;
  }

  Table SizeClasses() const {
    std::map<uint64_t, CacheUse> sums;
    for (const OriginId id : used_) {
      const Origin& origin = catalog_.origin(id);
      if (origin.role == EventRole::kKmalloc) sums[origin.bytes_allocated].Add(by_origin_[id]);
    }
    Table table{
        .path = "size_classes", .title = "kmalloc by size class", .columns = CacheUseColumns()};
    table.columns.insert(table.columns.begin(), {"object_bytes", "Class", Unit::kBytes});
    for (const auto& [size, use] : sums) {
      std::vector<Value>& row = table.rows.emplace_back(CacheUseCells(use));
      row.insert(row.begin(), size);
    }
    return table;
  }

  Table Sizes(const CacheUse& all) const {
    std::map<uint64_t, CacheUse> sums;
    uint64_t largest = 0;
    for (const OriginId id : used_) {
      const uint64_t asked = std::min(catalog_.origin(id).bytes_requested, uint64_t{1} << 63);
      CacheUse& sum = sums[std::bit_ceil(asked)];
      sum.Add(by_origin_[id]);
      largest = std::max(largest, sum.allocations);
    }
    Table table{.path = "sizes",
                .title = "Requested sizes",
                .columns = {{"up_to_bytes", "Up to", Unit::kBytes},
                            {"allocations", "Allocations"},
                            {"bytes_requested", "Requested", Unit::kBytes},
                            {"percent", "Share", Unit::kPercent},
                            {"", "Histogram"}}};
    for (const auto& [size, use] : sums) {
      table.rows.push_back({size, use.allocations, use.bytes_requested,
                            Percent(use.allocations, all.allocations),
                            HistogramBar(use.allocations, largest)});
    }
    return table;
  }

  static Table Lifetimes(const CacheUse& all) {
    Table table{.path = "lifetimes",
                .title = "Lifetimes",
                .columns = {{"end", ""},
                            {"from_ns", "", Unit::kDuration},
                            {"", "Lifetime"},
                            {"allocations", "Allocations"},
                            {"percent", "Share", Unit::kPercent},
                            {"", "Histogram"}}};
    const uint64_t largest =
        std::max({*std::max_element(all.lifetimes.begin(), all.lifetimes.end()), all.inferred_frees,
                  all.outstanding});
    const auto add = [&](const char* end, Value from_ns, std::string label, uint64_t count) {
      table.rows.push_back({end, std::move(from_ns), std::move(label), count,
                            Percent(count, all.allocations), HistogramBar(count, largest)});
    };
    for (size_t band = 0; band < kLifetimeBandsNs.size(); ++band) {
      add("freed", kLifetimeBandsNs[band],
          band + 1 < kLifetimeBandsNs.size() ? "under " + FormatDuration(kLifetimeBandsNs[band + 1])
                                             : "longer",
          all.lifetimes[band]);
    }
    add("inferred", Value(), "freed with no event", all.inferred_frees);
    add("outstanding", Value(), "outstanding", all.outstanding);
    return table;
  }

  Table Churn() const {
    std::map<Group, CacheUse> sums;
    for (const OriginId id : used_) sums[SiteOf(id)].Add(by_origin_[id]);
    Table table{.path = "churn",
                .title = "Churn: objects freed within " + FormatDuration(options_.short_lived_ns),
                .columns = {{"short_lived", "Short-lived"},
                            {"allocations", "Of"},
                            {"percent", "Share", Unit::kPercent},
                            {"bytes_short_lived", "Bytes", Unit::kBytes}},
                .text_rows = options_.text_rows};
    AddGroupColumns(table.columns, GroupBy::kSite, Allocator::kSlab);
    for (const auto* entry :
         HeaviestUses(sums, [](const auto& sum) { return sum.second.short_lived; })) {
      const CacheUse& use = entry->second;
      if (use.short_lived == 0) break;
      table.rows.push_back({use.short_lived, use.allocations,
                            Percent(use.short_lived, use.allocations), use.bytes_short_lived});
      AddGroupCells(table.rows.back(), catalog_, GroupBy::kSite, Allocator::kSlab, entry->first);
    }
    return table;
  }

  // The classes that this kernel is known to have. The smallest, and those of 96 and 192 bytes,
  // depend on the architecture; every power of two above the smallest exists.
  std::set<uint64_t> KnownSizeClasses() const {
    std::set<uint64_t> classes;
    for (OriginId id = 0; id < catalog_.origin_count(); ++id) {
      const Origin& origin = catalog_.origin(id);
      if (origin.role == EventRole::kKmalloc && IsPlainSizeClass(origin.bytes_allocated)) {
        classes.insert(origin.bytes_allocated);
      }
    }
    if (const std::string* slabinfo = FindProcFile(replay_.capture(), "slabinfo").start) {
      for (const auto& cache : ParseSlabinfo(*slabinfo)) {
        if (const std::optional<uint64_t> size = KmallocClassOf(cache.first)) classes.insert(*size);
      }
    }
    for (int shift = 0; shift < 64 && !classes.empty(); ++shift) {
      if (const uint64_t size = uint64_t{1} << shift; size > *classes.begin()) classes.insert(size);
    }
    return classes;
  }

  Table NearMisses() const {
    struct Miss {
      uint64_t requested, allocated, smaller;
      auto Tie() const { return std::tie(requested, allocated, smaller); }
      bool operator<(const Miss& other) const { return Tie() < other.Tie(); }
    };
    const std::set<uint64_t> classes = KnownSizeClasses();
    std::map<std::pair<Group, Miss>, CacheUse> sums;
    for (const OriginId id : used_) {
      const Origin& origin = catalog_.origin(id);
      const auto above = classes.lower_bound(origin.bytes_requested);
      if (origin.role != EventRole::kKmalloc || above == classes.begin() ||
          above == classes.end() || *above != origin.bytes_allocated) {
        continue;
      }
      const Miss miss{origin.bytes_requested, origin.bytes_allocated, *std::prev(above)};
      if (miss.requested - miss.smaller <= options_.within_bytes.value_or(miss.smaller / 8)) {
        sums[{SiteOf(id), miss}].Add(by_origin_[id]);
      }
    }

    Table table{.path = "near_misses",
                .title = "Sites that would drop a size class by asking for a little less",
                .columns = {{"bytes_saved", "Would save", Unit::kBytes},
                            {"allocations", "Allocations"},
                            {"object_requested_bytes", "Asks"},
                            {"object_bytes", "Gets"},
                            {"trim_bytes", "Trim by"},
                            {"smaller_class_bytes", "To get"}},
                .text_rows = options_.text_rows};
    AddGroupColumns(table.columns, GroupBy::kSite, Allocator::kSlab);
    const auto saved = [](const auto& sum) {
      return sum.second.allocations * (sum.first.second.allocated - sum.first.second.smaller);
    };
    for (const auto* entry : HeaviestUses(sums, saved)) {
      const auto& [site, miss] = entry->first;
      table.rows.push_back({saved(*entry), entry->second.allocations, miss.requested,
                            miss.allocated, miss.requested - miss.smaller, miss.smaller});
      AddGroupCells(table.rows.back(), catalog_, GroupBy::kSite, Allocator::kSlab, site);
    }
    return table;
  }

  Replay& replay_;
  const Catalog& catalog_;
  CachesOptions options_;
  std::vector<CacheUse> by_origin_;
  std::vector<OriginId> used_;
};

}  // namespace

std::unique_ptr<Analysis> MakeCachesAnalysis(Replay& replay, const CachesOptions& options) {
  return std::make_unique<CachesAnalysis>(replay, options);
}

Report MakeCachesReport(Replay& replay, const CachesOptions& options) {
  CachesAnalysis analysis(replay, options);
  return RunAnalysis(replay, analysis);
}

}  // namespace kmem
