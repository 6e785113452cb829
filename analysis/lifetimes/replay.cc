#include "kmem/analysis/lifetimes/replay.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/analysis/lifetimes/engine.h"
#include "kmem/analysis/lifetimes/filter_notices.h"
#include "kmem/format/text.h"

namespace kmem {

Replay::Replay(Capture& capture, const SymbolSources& sources, Filter filter,
               AllocatorFrames allocator_frames)
    : capture_(capture),
      names_(capture, sources),
      catalog_(names_, capture.history()),
      filter_(std::move(filter)),
      allocator_frames_(std::move(allocator_frames)) {}

std::optional<TimeRange> Replay::time_span() const {
  std::optional<TimeRange> span = capture_.time_span();
  if (!span) return std::nullopt;
  span->first_ns = std::max(span->first_ns, filter_.time.first_ns);
  span->last_ns = std::min(span->last_ns, filter_.time.last_ns);
  return span->first_ns <= span->last_ns ? span : std::nullopt;
}

bool Replay::Recorded(EventRole role) const {
  const std::vector<Schema>& all = capture_.schemas().all();
  return std::any_of(all.begin(), all.end(),
                     [&](const Schema& schema) { return KmemFields(schema).role == role; });
}

bool Replay::Recorded(Allocator allocator) const {
  if (allocator == Allocator::kPage) return Recorded(EventRole::kPageAlloc);
  return Recorded(EventRole::kKmalloc) || Recorded(EventRole::kCacheAlloc);
}

LifetimeTotals Replay::Run(const std::vector<LifetimeObserver*>& observers,
                           LifetimeOptions options) {
  // Most allocations learn their cache from a later free, so choosing by it takes two passes.
  if (!filter_.caches.empty() && !std::exchange(caches_inferred_, true)) {
    RunFiltered(Filter(), {}, {.page = false});
  }
  LifetimeTotals totals = RunFiltered(filter_, observers, options);
  if (options.page) page_run_ = totals;
  const bool any_followed =
      (options.slab && Recorded(Allocator::kSlab)) || (options.page && Recorded(Allocator::kPage));
  const uint64_t chosen = totals.slab.allocations + totals.slab.failures + totals.zero_size +
                          totals.page.allocations + totals.page.failures;
  chose_nothing_ = any_followed && chosen == 0 && filter_.NarrowsAnything();
  return totals;
}

LifetimeTotals Replay::RunFiltered(const Filter& filter,
                                   const std::vector<LifetimeObserver*>& observers,
                                   LifetimeOptions options) {
  LifetimeEngine engine({capture_.facts(), capture_.schemas(), capture_.page_layout(),
                         capture_.history(), filter, allocator_frames_},
                        catalog_, options, observers);
  capture_.ForEachBatch([&](const Batch& batch, const Batch* next) { engine.Add(batch, next); },
                        filter.time);
  engine.ReportOutstanding();
  return engine.totals();
}

std::vector<Notice> Replay::PageNotices() const {
  std::vector<Notice> notices;
  if (!page_run_) return notices;
  if (page_run_->pages_by_pointer) {
    notices.push_back(
        {"no_page_layout",
         "this kernel's page events hold struct page pointers and the capture has no page layout, "
         "so pages are shown as pointers and a block that is freed in pieces ends with its first "
         "page; give --page-layout or --page-layout-from"});
  }
  if (page_run_->pages_outside_layout != 0) {
    notices.push_back({"outside_page_layout",
                       fmt::format("{} page events lie outside the page layout; they are counted, "
                                   "but their pfn or struct page address is unknown",
                                   page_run_->pages_outside_layout)});
  }
  if (page_run_->unplaced_pages != 0) {
    notices.push_back({"impossible_order",
                       fmt::format("{} page events have an order that no kernel hands out, and are "
                                   "left out",
                                   page_run_->unplaced_pages)});
  }
  if (page_run_->page.allocations != 0 && !capture_.facts().target.page_size) {
    notices.push_back(
        {"no_page_size",
         "the page size is unknown, and so are the bytes of pages; give --page-size"});
  }
  return notices;
}

std::vector<Notice> Replay::FilterNotices() const {
  if (const std::optional<TimeRange> span = capture_.time_span(); span && !time_span()) {
    return {{"no_match",
             fmt::format("--time lies outside the capture, whose clock runs from {} to {} s",
                         FormatSeconds(span->first_ns), FormatSeconds(span->last_ns))}};
  }
  std::vector<Notice> notices = UnsureFilterNotices(filter_, catalog_);
  if (chose_nothing_) notices.push_back({"no_match", "no allocation passes the filters"});
  return notices;
}

std::vector<Notice> Replay::notices() const {
  // Names first: asking them may read a member and find it damaged.
  const std::vector<Notice> of_names = names_.notices();
  std::vector<Notice> all = capture_.notices();
  for (const std::vector<Notice>& more : {PageNotices(), FilterNotices(), of_names}) {
    all.insert(all.end(), more.begin(), more.end());
  }
  return all;
}

}  // namespace kmem
