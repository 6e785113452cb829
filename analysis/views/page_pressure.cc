#include "kmem/analysis/views/page_pressure.h"

#include <algorithm>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/query/rollup.h"

namespace kmem {
namespace {

// One request that refills a per-CPU list may fall back many times, but not more than this,
constexpr size_t kMostWaitingFallbacks = 1024;
// and its own event follows within this time.
constexpr uint64_t kFallbackToAllocationNs = 10'000'000;

// The entries of `sums`, the most frequent first and otherwise in the map's order.
template <typename Key, typename Sum>
std::vector<std::pair<Key, Sum>> MostFrequentFirst(const std::map<Key, Sum>& sums) {
  std::vector<std::pair<Key, Sum>> rows(sums.begin(), sums.end());
  SortLargestFirst(rows, [](const auto& row) { return row.second.count; });
  return rows;
}

}  // namespace

PagePressure::PagePressure(Replay& replay, uint32_t pageblock_order)
    : replay_(replay),
      by_site_(ParseDimensions("site"), Kind::kPage, replay.catalog(), replay.target()),
      pageblock_order_(pageblock_order) {
  for (const Schema& schema : replay.capture().schemas().all()) {
    const EventRole role = KmemFields(schema).role;
    if (fields_.size() <= schema.id) fields_.resize(schema.id + 1);
    fields_[schema.id] = {
        role,
        schema.IntegerFieldIndex(role == EventRole::kPageFallback ? "alloc_order" : "order"),
        schema.IntegerFieldIndex("alloc_migratetype"),
        schema.IntegerFieldIndex("fallback_order"),
        schema.IntegerFieldIndex("fallback_migratetype"),
        schema.IntegerFieldIndex("change_ownership")};
  }
}

void PagePressure::OnEvent(const Batch& batch, const Event& event) {
  const SchemaId schema = batch.shapes[event.shape].schema;
  if (schema >= fields_.size()) return;
  const Fields& fields = fields_[schema];
  if (fields.role == EventRole::kPageFallback) {
    if (!batch.tasks[event.task].other) OnFallback(batch, event, fields);
  } else if (fields.role == EventRole::kPageAlloc && !waiting_.empty()) {
    OnPageAllocation(batch, event, fields);
  }
}

void PagePressure::OnFallback(const Batch& batch, const Event& event, const Fields& fields) {
  const Shape& shape = batch.shapes[event.shape];
  const auto read = [&](std::optional<uint32_t> field) -> std::optional<int32_t> {
    if (!field) return std::nullopt;
    return static_cast<int32_t>(batch.Value(shape, *field));
  };
  const std::optional<int32_t> from_order = read(fields.from_order);
  Fallback fallback{
      .request = {.kind = Kind::kPage,
                  .role = EventRole::kPageAlloc,
                  .order = static_cast<uint32_t>(read(fields.order).value_or(0)),
                  .migratetype = read(fields.migratetype)},
      .task = batch.tasks[event.task],
      .time_ns = event.time_ns,
      .from_migratetype = read(fields.from_migratetype),
      // Taking less than a whole block mixes two types in it.
      .fragmenting = from_order && static_cast<uint32_t>(*from_order) < pageblock_order_,
      .took_block = read(fields.change_ownership).value_or(0) != 0};
  NameCaller(fallback, batch, event);
  if (fallback.request.site != SiteId::kUnknown) {
    Count(fallback);
    return;
  }
  std::vector<Fallback>& waiting = waiting_[event.cpu];
  if (waiting.size() == kMostWaitingFallbacks) {
    for (const Fallback& earlier : std::exchange(waiting, {})) Count(earlier);
  }
  waiting.push_back(std::move(fallback));
}

void PagePressure::OnPageAllocation(const Batch& batch, const Event& event, const Fields& fields) {
  const auto waiting = waiting_.find(event.cpu);
  if (waiting == waiting_.end()) return;
  for (Fallback& fallback : waiting->second) {
    if (fallback.task == batch.tasks[event.task] && fields.order &&
        fallback.request.order == batch.Value(batch.shapes[event.shape], *fields.order) &&
        event.time_ns - fallback.time_ns <= kFallbackToAllocationNs) {
      NameCaller(fallback, batch, event);
    }
    Count(fallback);
  }
  waiting_.erase(waiting);
}

void PagePressure::NameCaller(Fallback& fallback, const Batch& batch, const Event& event) {
  const AllocatorFrames::Caller caller = replay_.allocator_frames().FindCaller(
      batch.Stack(batch.shapes[event.shape].kernel_stack), event.time_ns, replay_.catalog());
  fallback.request.site = caller.site;
  fallback.request.for_slab = caller.for_slab;
}

void PagePressure::Count(const Fallback& fallback) {
  const Origin& request = fallback.request;
  if (!replay_.filter().AcceptsOrigin({request, replay_.catalog(), replay_.target()})) return;
  FallbackSum& sum = fallbacks_[{by_site_.KeyOf(request), request.order, request.migratetype,
                                 fallback.from_migratetype}];
  ++sum.count;
  sum.fragmenting += fallback.fragmenting ? 1 : 0;
  sum.took_block += fallback.took_block ? 1 : 0;
}

void PagePressure::OnFailure(const Allocation& attempt, const Origin& origin) {
  if (origin.kind != Kind::kPage) return;
  FailureSum& sum = failures_[origin.id];
  ++sum.count;
  sum.time = {std::min(sum.time.first_ns, attempt.time_ns),
              std::max(sum.time.last_ns, attempt.time_ns)};
}

void PagePressure::Finish() {
  for (const auto& on_cpu : std::exchange(waiting_, {})) {
    for (const Fallback& fallback : on_cpu.second) Count(fallback);
  }
}

uint64_t PagePressure::fallbacks() const {
  uint64_t count = 0;
  for (const auto& entry : fallbacks_) count += entry.second.count;
  return count;
}

uint64_t PagePressure::fragmenting_fallbacks() const {
  uint64_t count = 0;
  for (const auto& entry : fallbacks_) count += entry.second.fragmenting;
  return count;
}

Table PagePressure::FallbacksTable(size_t text_rows) const {
  const Target& target = replay_.capture().facts().target;
  Table table{.path = "fallbacks",
              .title = fallbacks_.empty() ? "" : "Fallbacks to another migrate type",
              .columns = {{"count", "Count"},
                          {"fragmenting", "Fragmenting"},
                          {"changed_ownership", "Took the block"},
                          {"order", "Order"},
                          {"migratetype", "Wanted"},
                          {"fallback_migratetype", "Took from"}},
              .text_rows = text_rows};
  by_site_.AddColumns(table.columns);
  for (const auto& [key, sum] : MostFrequentFirst(fallbacks_)) {
    const auto& [caller, order, wanted, from] = key;
    table.rows.push_back({sum.count, sum.fragmenting, sum.took_block, order,
                          MigrateTypeCell(target, wanted), MigrateTypeCell(target, from)});
    by_site_.AddCells(table.rows.back(), caller);
  }
  return table;
}

Table PagePressure::FailuresTable(size_t text_rows) const {
  const Catalog& catalog = replay_.catalog();
  using Key = std::tuple<RowKey, uint32_t, std::optional<int32_t>, std::optional<std::string>>;
  std::map<Key, FailureSum> sums;
  for (const auto& [id, part] : failures_) {
    const Origin& origin = catalog.origin(id);
    FailureSum& sum = sums[{by_site_.KeyOf(origin), origin.order, origin.migratetype, origin.gfp}];
    sum.count += part.count;
    sum.time = {std::min(sum.time.first_ns, part.time.first_ns),
                std::max(sum.time.last_ns, part.time.last_ns)};
  }

  Table table{.path = "failures",
              .title = sums.empty() ? "" : "Failed allocations",
              .columns = {{"count", "Count"},
                          {"order", "Order"},
                          {"migratetype", "Type"},
                          {"first_ns", "First at", Unit::kTime},
                          {"last_ns", "", Unit::kTime}},
              .text_rows = text_rows};
  by_site_.AddColumns(table.columns);
  table.columns.push_back({"gfp", "GFP flags"});
  for (const auto& [key, sum] : MostFrequentFirst(sums)) {
    const auto& [caller, order, migratetype, gfp] = key;
    table.rows.push_back({sum.count, order,
                          MigrateTypeCell(replay_.capture().facts().target, migratetype),
                          sum.time.first_ns, sum.time.last_ns});
    by_site_.AddCells(table.rows.back(), caller);
    table.rows.back().emplace_back(gfp);
  }
  return table;
}

}  // namespace kmem
