#include "kmem/analysis/lifetimes/replay.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/analysis/lifetimes/engine.h"
#include "kmem/analysis/lifetimes/pair_sieve.h"
#include "kmem/analysis/lifetimes/sample_scale.h"
#include "kmem/format/text.h"

namespace kmem {

Replay::Replay(Capture& capture, const SymbolSources& sources, Filter filter,
               AllocatorFrames allocator_frames, CacheReader cache_reader)
    : capture_(capture),
      sources_(sources),
      names_(capture, sources),
      catalog_(names_, capture.history()),
      filter_(std::move(filter)),
      allocator_frames_(std::move(allocator_frames)),
      cache_reader_(cache_reader) {}

std::optional<TimeRange> Replay::time_span() const {
  std::optional<TimeRange> span = capture_.time_span();
  if (!span) return std::nullopt;
  span->first_ns = std::max(span->first_ns, filter_.time.first_ns);
  span->last_ns = std::min(span->last_ns, filter_.time.last_ns);
  return span->first_ns <= span->last_ns ? span : std::nullopt;
}

std::optional<TimeRange> Replay::work_span() const {
  std::optional<TimeRange> span = time_span();
  const uint64_t grace_ns = capture_.facts().recording.grace_start_ns.value_or(UINT64_MAX);
  // A segment that begins in the grace period has all of the work behind it.
  const std::optional<uint64_t> since_ns = carried_since_ns();
  if (span && since_ns && grace_ns <= span->first_ns) span->first_ns = *since_ns;
  if (span && grace_ns > span->first_ns) span->last_ns = std::min(span->last_ns, grace_ns);
  return span;
}

std::optional<uint64_t> Replay::carried_since_ns() const {
  const std::optional<Carried>& carried = capture_.facts().recording.carried;
  const std::optional<TimeRange> span = time_span();
  if (!carried || !span || filter_.other_tasks) return std::nullopt;
  const uint64_t since_ns = std::max(carried->since_ns, filter_.time.first_ns);
  return since_ns < span->first_ns ? std::optional(since_ns) : std::nullopt;
}

std::unique_ptr<Replay> Replay::OfOtherTasks() const {
  Filter filter = filter_;
  filter.other_tasks = true;
  return std::make_unique<Replay>(capture_, sources_, std::move(filter), allocator_frames_);
}

bool Replay::Recorded(EventRole role) const {
  const std::vector<Schema>& all = capture_.schemas().all();
  return std::any_of(all.begin(), all.end(),
                     [&](const Schema& schema) { return KmemFields(schema).role == role; });
}

bool Replay::Recorded(Kind kind) const {
  const auto& calls = InfoOf(kind).calls;
  return std::any_of(calls.begin(), calls.end(), [this](const KindInfo::Calls& call) {
    return call.allocates != EventRole::kOther && Recorded(call.allocates);
  });
}

KindSet Replay::Shown(KindSet asked) const {
  if (asked != KindSet()) return asked;
  KindSet shown = KindSet::None();
  for (const KindInfo& info : kKinds) {
    if (info.always_shown || Recorded(info.kind)) shown.Add(info.kind);
  }
  return shown;
}

std::vector<UnseenCalls> Replay::BlindSpots() const {
  return BlindSpotsOf(capture_.facts(), capture_.schemas(), capture_.page_layout());
}

LifetimeTotals Replay::Run(const std::vector<LifetimeObserver*>& observers,
                           LifetimeOptions options) {
  const bool chooses_caches = filter_.Asks("cache");
  if ((options.details.cache || chooses_caches) && cache_reader_ != nullptr) {
    catalog_.set_caches(CacheNames(std::exchange(cache_reader_, nullptr)(capture_)));
  }
  // Most allocations learn their cache from a later free, so choosing by it takes two passes.
  if (chooses_caches && !std::exchange(caches_inferred_, true)) {
    RunFiltered(Filter(), {}, {.kinds = Kind::kSlab, .carried = options.carried});
  }
  options.carried = options.carried && carried_since_ns();
  LifetimeTotals totals = RunFiltered(filter_, observers, options);
  of_estimates_ = NoticesOfEstimates(capture_.facts().recording, totals, options.carried);
  oddities_ = totals.oddities();
  bool carries_any = false;
  for (const EntryId id : totals.ledger.ids()) {
    carries_any |= totals.ledger.key(id).mark == EntryKey::kCarried;
    const Origin& origin = totals.ledger.origin(id);
    has_unplaced_areas_ |= origin.kind == Kind::kVmalloc && origin.site == SiteId::kUnknown;
  }
  has_pages_ = totals[Kind::kPage].allocations != 0;
  const std::vector<Kind> kinds = options.kinds.List();
  const bool any_followed =
      std::any_of(kinds.begin(), kinds.end(), [this](Kind kind) { return Recorded(kind); });
  const uint64_t chosen = totals.Sum(&KindTotals::allocations) + totals.Sum(&KindTotals::failures) +
                          totals.zero_size + totals.vmalloc_fallbacks;
  chose_nothing_ = any_followed && chosen == 0 && !carries_any && filter_.NarrowsAnything();
  return totals;
}

LifetimeTotals Replay::RunFiltered(const Filter& filter,
                                   const std::vector<LifetimeObserver*>& observers,
                                   LifetimeOptions options) {
  const History& history = capture_.history();
  LifetimeEngine engine({capture_.facts(), capture_.schemas(), capture_.page_layout(), history,
                         filter, allocator_frames_},
                        catalog_, options, observers);
  const Details& details = options.details;
  const bool sums_suffice = observers.empty() && !details.stack && !details.task && !details.cpu &&
                            !filter.NamesTasks() && filter.cpus.empty() && !filter.other_tasks &&
                            !details.cgroup && !options.carried &&
                            !capture_.facts().recording.sampling;
  if (options.carried) {
    capture_.ForEachCarriedBatch(std::bind_front(&LifetimeEngine::AddCarried, &engine));
  }
  if (sums_suffice) {
    PairSieve::Rules rules{options.kinds, LargestKmallocClass(target()), filter.time};
    for (uint64_t at_ns = 0; (at_ns = history.NextModuleChange(at_ns)) != UINT64_MAX;) {
      rules.module_changes_ns.push_back(at_ns);
    }
    capture_.ForEachSievedBatch(
        [&] { return std::make_unique<PairSieve>(capture_.schemas(), rules); },
        [&](const Batch& batch, const Batch* next, const SieveFindings* pairs) {
          engine.Add(batch, next, static_cast<const SievedPairs*>(pairs));
        },
        filter.time);
  } else {
    capture_.ForEachBatch([&](const Batch& batch, const Batch* next) { engine.Add(batch, next); },
                          filter.time);
  }
  if (const std::optional<TimeRange> span = capture_.time_span();
      span && filter.time.last_ns >= span->last_ns && capture_.has_scan()) {
    engine.ApplyScan(std::bind_front(&Capture::ForEachScanPart, &capture_), span->last_ns);
  }
  engine.ReportOutstanding();
  LifetimeTotals totals = std::move(engine.Totals());
  if (filter.time.last_ns == UINT64_MAX)
    catalog_.caches().InferFromSlabinfo(totals.ledger, catalog_);
  return totals;
}

std::vector<Notice> Replay::RunNotices() const {
  std::vector<Notice> notices = of_estimates_;
  if (oddities_.pages_by_pointer) {
    notices.push_back(
        {"no_page_layout",
         "this kernel's page events hold struct page pointers and the capture has no page layout, "
         "so pages are shown as pointers and a block that is freed in pieces ends with its first "
         "page; give --page-layout or --page-layout-from"});
  }
  if (oddities_.pages_outside_layout != 0) {
    notices.push_back({"outside_page_layout",
                       fmt::format("{} page events lie outside the page layout; they are counted, "
                                   "but their pfn or struct page address is unknown",
                                   oddities_.pages_outside_layout)});
  }
  if (oddities_.unplaced_pages != 0) {
    notices.push_back({"impossible_order",
                       fmt::format("{} page events have an order that no kernel hands out, and are "
                                   "left out",
                                   oddities_.unplaced_pages)});
  }
  if (has_pages_ && !capture_.facts().target.page_size) {
    notices.push_back(
        {"no_page_size",
         "the page size is unknown, and so are the bytes of pages; give --page-size"});
  }
  const auto lacks_total = [](const Schema& schema) {
    const KmemFields fields(schema);
    return fields.role == EventRole::kPercpuAlloc && !fields.bytes_alloc;
  };
  const std::vector<Schema>& schemas = capture_.schemas().all();
  if (!target().possible_cpus && std::any_of(schemas.begin(), schemas.end(), lacks_total)) {
    notices.push_back(
        {"assumed", fmt::format("the capture does not say how many CPUs are possible, so per-CPU "
                                "objects are counted for {}; they may take more",
                                PercpuCopies(target()))});
  }
  if (has_unplaced_areas_ && KnowsAreasByRanges(capture_.schemas())) {
    notices.push_back({"assumed",
                       "ranges of vmalloc's addresses with no named stack count as areas, although "
                       "some may be mappings of devices; trace alloc_vmap_area with stacks"});
  }
  if (oddities_.vmalloc_fallbacks != 0) {
    notices.push_back(
        {"vmalloc_fallback",
         fmt::format("{} attempts of kvmalloc found no contiguous memory and went on to vmalloc; "
                     "they are not failures, and what vmalloc gave is not among the slab objects",
                     oddities_.vmalloc_fallbacks)});
  }
  if (catalog_.has_cut_user_stacks()) {
    notices.push_back({"user_stacks_cut",
                       "some user stacks are cut where they left the process's code; build the "
                       "program and its libraries with -fno-omit-frame-pointer for whole ones"});
  }
  return notices;
}

std::vector<Notice> Replay::FilterNotices() const {
  if (const std::optional<TimeRange> span = capture_.time_span(); span && !time_span()) {
    return {{"no_match",
             fmt::format("--time lies outside the capture, whose clock runs from {} to {} s",
                         FormatSeconds(span->first_ns), FormatSeconds(span->last_ns))}};
  }
  std::vector<Notice> notices = filter_.UnsureNotices(catalog_, target());
  if (chose_nothing_) notices.push_back({"no_match", "no allocation passes the filters"});
  return notices;
}

std::vector<Notice> Replay::notices() const {
  // Names first: asking them may read a member and find it damaged.
  const std::vector<Notice> of_names = names_.notices();
  std::vector<Notice> all = capture_.notices();
  for (const std::vector<Notice>& more : {RunNotices(), FilterNotices(), of_names}) {
    all.insert(all.end(), more.begin(), more.end());
  }
  return all;
}

}  // namespace kmem
