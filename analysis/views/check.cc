#include "kmem/analysis/views/check.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <map>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/query/grouping.h"
#include "kmem/analysis/views/trust.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

enum class Severity : uint8_t { kError, kWarning, kInfo };
constexpr std::array<const char*, 3> kSeverityNames = {"error", "warning", "info"};

enum class Finding : uint8_t {
  kShortAllocation,
  kWrongFreeFunction,
  kWrongCache,
  kRepeatedFree,
  kWrongOrder,
  kFailedAllocation,
};
constexpr std::array<const char*, 6> kFindingNames = {"short_allocation", "wrong_free_function",
                                                      "wrong_cache",      "repeated_free",
                                                      "wrong_order",      "failed_allocation"};

// These take their objects with kmem_cache_alloc_bulk, which fires no event.
constexpr std::array<std::string_view, 3> kBulkCaches = {"maple_node", "skbuff_head_cache",
                                                         "io_kiocb"};
// Where such objects are freed, for when a merge or a kfree hides the cache's name.
constexpr std::array<std::string_view, 6> kBulkFreeSites = {
    "mas_*", "mt_*", "__mt_*", "ma_free*", "kfree_skbmem*", "*io_req_caches_free*"};

// A free is remembered until this many others have followed, at least.
constexpr size_t kRememberedFrees = size_t{1} << 17;

// The last free of each address, in two generations so that memory stays bounded.
class RecentFrees {
 public:
  struct Entry {
    OriginId origin{};
    bool inferred = false;
    bool follows_inferred = false;  // The free before this one, at this address, was inferred.
  };

  void Set(uint64_t address, Entry entry) {
    if (newer_.size() >= kRememberedFrees) {
      older_.swap(newer_);
      newer_.clear();
    }
    newer_[address] = entry;
  }

  void Forget(uint64_t address) {
    newer_.erase(address);
    older_.erase(address);
  }

  const Entry* Find(uint64_t address) const {
    for (const auto* generation : {&newer_, &older_}) {
      if (const auto found = generation->find(address); found != generation->end()) {
        return &found->second;
      }
    }
    return nullptr;
  }

 private:
  boost::unordered_flat_map<uint64_t, Entry> newer_;
  boost::unordered_flat_map<uint64_t, Entry> older_;
};

// SLOB could not kfree an object of a cache, so the API forbade it until SLOB went, in 6.4.
std::optional<bool> KfreeTakesCacheObjects(const Target& target) {
  const auto version = MajorAndMinorOf(target.release.value_or(""));
  if (!version) return std::nullopt;
  return *version >= std::pair<uint64_t, uint64_t>(6, 4);
}

struct Verdict {
  Severity severity = Severity::kError;
  std::string detail;
};

class Checker : public LifetimeObserver {
 public:
  Checker(Replay& replay, const CheckOptions& options)
      : replay_(replay),
        catalog_(replay.catalog()),
        options_(options),
        by_site_(ParseDimensions("site"), Kind::kSlab, catalog_, replay.target()),
        kfree_takes_all_(KfreeTakesCacheObjects(replay.capture().facts().target)) {}

  void OnAllocate(const Allocation& allocation, const Origin& origin) override {
    late_.OnAllocate(allocation.time_ns);
    if (origin.bytes_allocated < origin.bytes_requested) {
      Note({Finding::kShortAllocation, origin.id}, allocation.time_ns, allocation.address);
    }
  }

  void OnFailure(const Allocation& attempt, const Origin& origin) override {
    Note({Finding::kFailedAllocation, origin.id}, attempt.time_ns, attempt.address);
  }

  void OnFree(const Allocation& allocation, const Origin& origin, const Free& free,
              Portion /*portion*/) override {
    late_.OnFree(free.time_ns);
    if (InfoOf(origin.kind).in_page_frames) {
      if (free.role == EventRole::kPageFree && free.address == allocation.address &&
          free.order > origin.order) {
        NoteFree(Finding::kWrongOrder, origin.id, free);
      }
      return;
    }
    // These take objects of any cache, and a bulk allocation with no event may follow.
    if (free.role == EventRole::kBulkFree || free.role == EventRole::kRcuFree) {
      return frees_.Forget(free.address);
    }
    if (origin.kind != Kind::kSlab) return;
    const RecentFrees::Entry* earlier = frees_.Find(free.address);
    frees_.Set(free.address, {origin.id, free.inferred, earlier != nullptr && earlier->inferred});
    if (free.inferred) return;

    const bool from_cache = origin.role == EventRole::kCacheAlloc;
    const bool to_cache = free.role == EventRole::kCacheFree;
    if (from_cache != to_cache) {
      if (to_cache || kfree_takes_all_ != true) {
        NoteFree(Finding::kWrongFreeFunction, origin.id, free);
      }
    } else if (from_cache && !free.cache.empty() && IsOtherCache(origin, free.cache)) {
      NoteFree(Finding::kWrongCache, origin.id, free);
    }
  }

  // Pages are left out: those that were taken in bulk are freed like any other, all the time.
  void OnUnmatchedFree(const Free& free) override {
    late_.OnFree(free.time_ns);
    if (free.role != EventRole::kKfree && free.role != EventRole::kCacheFree) return;
    const RecentFrees::Entry* earlier = frees_.Find(free.address);
    if (earlier == nullptr) return;
    NoteFree(Finding::kRepeatedFree, earlier->origin, free,
             earlier->inferred || earlier->follows_inferred);
  }

  CheckResult Finish(const LifetimeTotals& totals) const {
    // Cases that read alike share a row, though their origins differ in size or flags.
    using FindingKey = std::tuple<Severity, Finding, RowKey, std::optional<std::string>,
                                  std::optional<std::string>, std::string>;
    std::map<FindingKey, Sightings> rows;
    std::array<uint64_t, kSeverityNames.size()> counts{};
    for (const auto& [found, sightings] : cases_) {
      Verdict verdict = Judge(found, sightings.count);
      counts[static_cast<size_t>(verdict.severity)] += sightings.count;
      const Origin& origin = catalog_.origin(found.origin);
      rows[{verdict.severity, found.finding, by_site_.KeyOf(origin),
            catalog_.site(found.free_site).Text(), origin.cache, std::move(verdict.detail)}]
          .Add(sightings);
    }

    Table table = FindingsTable();
    if (rows.empty()) table.title.clear();
    for (const auto& [key, sightings] : rows) {
      const auto& [severity, finding, site, free_site, cache, detail] = key;
      std::vector<Value> row = {
          kSeverityNames[static_cast<size_t>(severity)],
          kFindingNames[static_cast<size_t>(finding)], sightings.count, sightings.first_ns,
          finding == Finding::kFailedAllocation ? Value() : HexCell(sightings.address)};
      by_site_.AddCells(row, site);
      row.insert(row.end(), {free_site, free_site.value_or(""), cache, detail});
      table.rows.push_back(std::move(row));
    }
    return {.report = {.tables = {Summary(counts, totals), std::move(table)}}, .errors = counts[0]};
  }

 private:
  struct Case {
    Finding finding = Finding::kShortAllocation;
    OriginId origin{};
    SiteId free_site{};
    std::string free_cache;
    bool after_inferred_free = false;

    bool operator<(const Case& other) const {
      const auto tie = [](const Case& c) {
        return std::tie(c.finding, c.origin, c.free_site, c.free_cache, c.after_inferred_free);
      };
      return tie(*this) < tie(other);
    }
  };
  struct Sightings {
    uint64_t count = 0;
    uint64_t first_ns = 0;
    uint64_t address = 0;  // Of the first.

    void Add(const Sightings& more) {
      if (count == 0 || more.first_ns < first_ns) {
        first_ns = more.first_ns;
        address = more.address;
      }
      count += more.count;
    }
  };

  // Most kernels name the cache only in the free. Its size in slabinfo can still give it away.
  bool IsOtherCache(const Origin& origin, std::string_view freed_to) const {
    const CacheNames& caches = catalog_.caches();
    if (origin.cache && !origin.cache_inferred) return caches.Canonical(freed_to) != *origin.cache;
    const KnownCache* known = caches.Find(freed_to);
    return known != nullptr && known->object_bytes != 0 &&
           known->object_bytes != origin.bytes_allocated;
  }

  void Note(Case found, uint64_t time_ns, uint64_t address) {
    cases_[std::move(found)].Add({1, time_ns, address});
  }
  void NoteFree(Finding finding, OriginId origin, const Free& free, bool after_inferred = false) {
    Note({finding, origin, free.site, std::string(free.cache), after_inferred}, free.time_ns,
         free.address);
  }

  bool AllocatedInBulk(const Case& found) const {
    const auto any_matches = [](const auto& patterns, std::string_view name) {
      return !name.empty() && std::any_of(patterns.begin(), patterns.end(),
                                          [&](const auto& one) { return GlobMatch(one, name); });
    };
    const std::string cache = !found.free_cache.empty()
                                  ? found.free_cache
                                  : catalog_.origin(found.origin).cache.value_or("");
    return any_matches(kBulkCaches, cache) || any_matches(options_.bulk_caches, cache) ||
           any_matches(kBulkFreeSites, catalog_.site(found.free_site).location.symbol);
  }

  // Why this free may belong to an allocation that the replay did not see, if it may.
  std::optional<std::string> Excuse(const Case& found) const {
    if (replay_.capture().facts().recording.hashed_pointers) {
      return "pointers are hashed, and two addresses can share a hash";
    }
    if (AllocatedInBulk(found)) return "this cache allocates in bulk, with no event";
    // Before 5.16 kmem_cache_free fired its event after the free, so that another CPU's
    // allocation of the object could be reported first.
    if (found.after_inferred_free) return "its events may be out of order";
    const Doubts doubts = RecordingDoubts(replay_, Kind::kSlab);
    if (doubts.grave()) return fmt::format("events may be missing ({})", doubts.Text());
    if (found.finding != Finding::kRepeatedFree) return std::nullopt;
    if (!replay_.Recorded(EventRole::kKmalloc) || !replay_.Recorded(EventRole::kCacheAlloc)) {
      return "a kind of allocation was not recorded";
    }
    return std::nullopt;
  }

  Verdict Judge(const Case& found, uint64_t count) const {
    const Origin& origin = catalog_.origin(found.origin);
    Verdict verdict;
    switch (found.finding) {
      case Finding::kShortAllocation:
        return {Severity::kError, fmt::format("asked for {} bytes and got {}",
                                              origin.bytes_requested, origin.bytes_allocated)};
      case Finding::kFailedAllocation:
        return {Severity::kInfo,
                InfoOf(origin.kind).in_page_frames
                    ? fmt::format("no pages of order {}", origin.order)
                    : fmt::format("no object of {} bytes", origin.bytes_requested)};
      case Finding::kWrongOrder:
        // Compaction and CMA take and join pages with no event, so this is never certain.
        return {Severity::kWarning, fmt::format("order {} freed as a larger one", origin.order)};
      case Finding::kWrongCache:
        verdict.detail = "freed to " + found.free_cache;
        if (origin.cache && !origin.cache_inferred) break;
        // A cache may have been made anew under the same name.
        verdict.severity = Severity::kWarning;
        verdict.detail +=
            fmt::format(", whose objects are not of {} bytes", origin.bytes_allocated);
        break;
      case Finding::kRepeatedFree:
        verdict.detail = "freed again";
        break;
      case Finding::kWrongFreeFunction:
        if (origin.role == EventRole::kKmalloc) {
          verdict.detail = "kmem_cache_free of a kmalloc object";
          break;
        }
        verdict.detail = "kfree of a cache object, which needs Linux 6.4";
        if (!kfree_takes_all_) verdict.severity = Severity::kWarning;
        break;
    }
    if (const std::optional<std::string> excuse = Excuse(found)) {
      verdict.severity =
          found.finding == Finding::kRepeatedFree ? Severity::kInfo : Severity::kWarning;
      verdict.detail += ", but " + *excuse;
    } else if (count <= late_.count()) {
      verdict.severity = Severity::kWarning;
      verdict.detail += ", but as many allocations were recorded out of order";
    }
    return verdict;
  }

  Table FindingsTable() const {
    Table table{.path = "findings",
                .title = "Findings",
                .columns = {{"severity", "Severity"},
                            {"kind", "Kind"},
                            {"count", "Count"},
                            {"first_ns", "First at", Unit::kTime},
                            {"first_address", ""}},
                .text_rows = options_.text_rows};
    by_site_.AddColumns(table.columns);
    table.columns.back().title = "Allocated at";
    table.columns.insert(
        table.columns.end(),
        {{"free_callsite", ""}, {"", "Freed at"}, {"cache", ""}, {"detail", "Detail"}});
    return table;
  }

  static Table Summary(const std::array<uint64_t, kSeverityNames.size()>& counts,
                       const LifetimeTotals& totals) {
    Table table{.path = "summary",
                .title = "Consistency",
                .form = Table::Form::kRecord,
                .note =
                    "The last two are normal: memory from before the recording is freed, and "
                    "bulk and RCU frees fire no event."};
    table.AddField({"errors", "Errors"}, counts[0]);
    table.AddField({"warnings", "Warnings"}, counts[1]);
    table.AddField({"infos", "For information"}, counts[2]);
    table.AddField({"allocations", "Allocations checked"}, totals.Sum(&KindTotals::allocations));
    table.AddField({"unmatched_frees", "Frees with no allocation"},
                   totals.Sum(&KindTotals::unmatched_frees));
    table.AddField({"inferred_frees", "Reuses with no free"},
                   totals.Sum(&KindTotals::inferred_frees));
    return table;
  }

  Replay& replay_;
  const Catalog& catalog_;
  const CheckOptions& options_;
  Grouping by_site_;
  std::optional<bool> kfree_takes_all_;
  RecentFrees frees_;
  LateAllocations late_;
  std::map<Case, Sightings> cases_;
};

}  // namespace

CheckResult MakeCheckReport(Replay& replay, const CheckOptions& options) {
  Checker checker(replay, options);
  CheckResult result = checker.Finish(replay.Run({&checker}, {.details = {.cache = true}}));
  NoteUnrecorded(replay, {}, result.report.notices);
  NoteSampleOnly(replay, "the findings", result.report.notices);
  return result;
}

}  // namespace kmem
