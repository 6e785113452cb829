#include "kmem/analysis/query/live_usage.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "kmem/format/text.h"

namespace kmem {
namespace {

struct LiveRowKey {
  std::optional<std::string> name;  // Of the call site or the cache.
  std::optional<std::string> module;
  std::optional<uint32_t> order;
  bool for_slab = false;

  bool operator<(const LiveRowKey& other) const {
    return std::tie(name, module, order, for_slab) <
           std::tie(other.name, other.module, other.order, other.for_slab);
  }
};

struct LiveSum {
  uint64_t allocations = 0;
  uint64_t bytes_allocated = 0;
  uint64_t bytes_wasted = 0;
  uint64_t new_allocations = 0;  // Since the previous frame.
  uint64_t new_bytes = 0;
  uint64_t outstanding = 0;
  uint64_t bytes_outstanding = 0;
  int64_t bytes_change = 0;

  void Add(const LiveSum& more) {
    allocations += more.allocations;
    bytes_allocated += more.bytes_allocated;
    bytes_wasted += more.bytes_wasted;
    new_allocations += more.new_allocations;
    new_bytes += more.new_bytes;
    outstanding += more.outstanding;
    bytes_outstanding += more.bytes_outstanding;
    bytes_change += more.bytes_change;
  }

  std::pair<uint64_t, uint64_t> Rank(LiveUsageOptions::Sort sort) const {
    switch (sort) {
      case LiveUsageOptions::Sort::kRate:
        return {new_allocations, allocations};
      case LiveUsageOptions::Sort::kBytes:
        return {new_bytes, bytes_allocated};
      case LiveUsageOptions::Sort::kWaste:
        return {bytes_wasted, bytes_allocated};
      default:
        return {bytes_outstanding, new_bytes};
    }
  }
};

uint64_t LiveRate(uint64_t count, uint64_t interval_ns) {
  constexpr double kLargest = 1e18;
  const double rate = static_cast<double>(count) * 1e9 / static_cast<double>(interval_ns);
  return static_cast<uint64_t>(std::min(rate + 0.5, kLargest));
}

std::vector<Column> LiveColumns(Allocator allocator) {
  const bool slab = allocator == Allocator::kSlab;
  return {{"bytes_outstanding", "Outstanding", Unit::kBytes},
          {"bytes_change", "Change", Unit::kBytes},
          {"objects_outstanding", ""},
          {"allocations_per_second", "Allocs/s"},
          {"bytes_per_second", "Bytes/s", Unit::kBytes},
          {"allocations", ""},
          {"bytes_allocated", "", Unit::kBytes},
          {"bytes_wasted", "", Unit::kBytes},
          {"waste_percent", slab ? "Waste" : "", Unit::kPercent}};
}

std::vector<Value> LiveCells(const LiveSum& sum, uint64_t interval_ns) {
  return {sum.bytes_outstanding,
          sum.bytes_change,
          sum.outstanding,
          LiveRate(sum.new_allocations, interval_ns),
          LiveRate(sum.new_bytes, interval_ns),
          sum.allocations,
          sum.bytes_allocated,
          sum.bytes_wasted,
          Percent(sum.bytes_wasted, sum.bytes_allocated)};
}

LiveRowKey LiveKeyOf(const Catalog& catalog, const Origin& origin, bool by_cache) {
  LiveRowKey key{.for_slab = origin.for_slab};
  if (!by_cache) {
    key.name = catalog.site(origin.site).Text();
    key.module = catalog.site(origin.site).Module();
  } else if (origin.allocator() == Allocator::kPage) {
    key.order = origin.order;
  } else {
    key.name = origin.cache;
  }
  return key;
}

std::vector<std::pair<Column, Value>> LiveKeyFields(const LiveRowKey& key, Allocator allocator,
                                                    bool by_cache) {
  std::string label =
      key.order ? fmt::format("order {}", *key.order) : key.name.value_or("unknown");
  if (key.module) label += fmt::format(" [{}]", *key.module);
  if (key.for_slab) label += " (for slab)";

  std::vector<std::pair<Column, Value>> fields;
  if (!by_cache) {
    fields = {
        {{"callsite", ""}, key.name}, {{"module", ""}, key.module}, {{"", "Call site"}, label}};
  } else if (allocator == Allocator::kPage) {
    fields = {{{"order", ""}, key.order}, {{"", "Order"}, label}};
  } else {
    fields = {{{"cache", ""}, key.name}, {{"", "Cache"}, label}};
  }
  if (allocator == Allocator::kPage) fields.push_back({{"for_slab", ""}, key.for_slab});
  return fields;
}

}  // namespace

LiveUsage::LiveUsage(LiveUsageOptions options) : options_(std::move(options)) {}

void LiveUsage::AddSchemas(std::span<const Schema> schemas) {
  for (const Schema& schema : schemas) schemas_.Add(schema);
}

void LiveUsage::AddHistory(std::span<const HistoryRecord> records) {
  // Tasks and mappings name nothing here, and would pile up for as long as the machine forks.
  for (const HistoryRecord& record : records) {
    if (std::holds_alternative<ModuleLoad>(record.what) ||
        std::holds_alternative<ModuleUnload>(record.what)) {
      history_.Add(record);
    }
  }
}

void LiveUsage::AddEvents(const Batch& batch) {
  if (!engine_) {
    engine_.emplace(
        EngineInputs{facts_, schemas_, page_layout_, history_, options_.filter, allocator_frames_},
        catalog_, LifetimeOptions{.slab = options_.slab, .page = options_.page},
        std::vector<LifetimeObserver*>{static_cast<LifetimeObserver*>(this)});
  }
  engine_->Add(batch);
}

void LiveUsage::OnAllocate(const Allocation& allocation, const Origin& origin) {
  if (by_origin_.size() <= allocation.origin) by_origin_.resize(allocation.origin + 1);
  Tally& tally = by_origin_[allocation.origin];
  ++tally.allocations;
  ++tally.outstanding;
  tally.bytes_outstanding += origin.bytes_allocated;
}

void LiveUsage::OnFree(const Allocation& allocation, const Origin& /*origin*/, const Free& /*free*/,
                       Portion portion) {
  Tally& tally = by_origin_[allocation.origin];
  tally.outstanding -= portion.last ? 1 : 0;
  tally.bytes_outstanding -= portion.bytes;
}

void LiveUsage::AddTables(Allocator allocator, uint64_t interval_ns, Report& report) const {
  std::map<LiveRowKey, LiveSum> sums;
  LiveSum total;
  for (OriginId id = 0; id < by_origin_.size(); ++id) {
    const Tally& tally = by_origin_[id];
    const Origin& origin = catalog_.origin(id);
    if (tally.allocations == 0 || origin.allocator() != allocator) continue;
    const uint64_t size = origin.bytes_allocated;
    const uint64_t fresh = tally.allocations - tally.allocations_shown;
    const LiveSum sum{
        .allocations = tally.allocations,
        .bytes_allocated = tally.allocations * size,
        .bytes_wasted = tally.allocations * (size - std::min(origin.bytes_requested, size)),
        .new_allocations = fresh,
        .new_bytes = fresh * size,
        .outstanding = tally.outstanding,
        .bytes_outstanding = tally.bytes_outstanding,
        .bytes_change =
            static_cast<int64_t>(tally.bytes_outstanding - tally.bytes_outstanding_shown)};
    sums[LiveKeyOf(catalog_, origin, options_.by_cache)].Add(sum);
    total.Add(sum);
  }
  std::vector<std::pair<LiveRowKey, LiveSum>> rows(sums.begin(), sums.end());
  std::stable_sort(rows.begin(), rows.end(), [this](const auto& a, const auto& b) {
    return a.second.Rank(options_.sort) > b.second.Rank(options_.sort);
  });

  const bool slab = allocator == Allocator::kSlab;
  Table table{.path = slab ? "slab" : "page",
              .title = fmt::format("{}: {} outstanding, {} allocations/s, {}/s",
                                   slab ? "Slab" : "Pages", FormatSize(total.bytes_outstanding),
                                   LiveRate(total.new_allocations, interval_ns),
                                   FormatSize(LiveRate(total.new_bytes, interval_ns))),
              .columns = LiveColumns(allocator)};
  for (auto& field : LiveKeyFields({}, allocator, options_.by_cache)) {
    table.columns.push_back(std::move(field.first));
  }
  for (const auto& [key, sum] : rows) {
    std::vector<Value>& cells = table.rows.emplace_back(LiveCells(sum, interval_ns));
    for (auto& field : LiveKeyFields(key, allocator, options_.by_cache)) {
      cells.push_back(std::move(field.second));
    }
  }
  report.tables.push_back({.path = "summary." + table.path,
                           .form = Table::Form::kRecord,
                           .columns = LiveColumns(allocator),
                           .rows = {LiveCells(total, interval_ns)}});
  report.tables.push_back(std::move(table));
}

Report LiveUsage::NextFrame(uint64_t elapsed_ns, uint64_t lost_events, bool lost_is_exact) {
  const uint64_t interval_ns =
      elapsed_ns > previous_frame_ns_ ? elapsed_ns - previous_frame_ns_ : 1;
  previous_frame_ns_ = elapsed_ns;

  Table heading{.path = "."};
  heading.AddField({"elapsed_ns", "", Unit::kDuration}, elapsed_ns);
  heading.AddField({"interval_ns", "", Unit::kDuration}, interval_ns);
  heading.AddField({"lost_events", ""}, lost_events);
  heading.AddField({"lost_is_exact", ""}, lost_is_exact);
  Report report{.tables = {std::move(heading)}};
  if (options_.slab) AddTables(Allocator::kSlab, interval_ns, report);
  if (options_.page) AddTables(Allocator::kPage, interval_ns, report);
  for (Tally& tally : by_origin_) {
    tally.allocations_shown = tally.allocations;
    tally.bytes_outstanding_shown = tally.bytes_outstanding;
  }

  if (lost_events != 0 || !lost_is_exact) {
    report.notices.push_back(
        {"lost",
         fmt::format("events were lost ({}), so outstanding bytes are unreliable; use a larger -m",
                     FormatLossCount(lost_events, lost_is_exact))});
  }
  const Scope& scope = facts_.recording.scope;
  if (scope.system_wide == false && !scope.other_tasks) {
    report.notices.push_back(
        {"unreliable", "frees by other tasks are not seen, so outstanding bytes may be too high"});
  }
  return report;
}

}  // namespace kmem
