#include "kmem/analysis/views/allocator_summary.h"

#include <fmt/core.h>

#include "kmem/analysis/query/columns.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

Usage SumOfUsage(const std::vector<UsageRow>& rows) {
  Usage sum;
  for (const UsageRow& row : rows) sum.Add(row.usage);
  return sum;
}

std::optional<uint64_t> CrossNodeCount(Replay& replay, const LifetimeTotals& totals) {
  if (replay.capture().facts().target.nodes.empty()) return std::nullopt;
  return totals.cross_node;
}

std::string ExactAndRoundedBytes(uint64_t bytes) {
  constexpr uint64_t kKibibyte = 1024;
  return bytes < kKibibyte ? std::to_string(bytes)
                           : fmt::format("{} ({})", bytes, FormatSize(bytes));
}

}  // namespace

Table SlabSummaryRecord(Replay& replay, const LifetimeTotals& totals,
                        const std::vector<UsageRow>& callers) {
  const AllocatorTotals& slab = totals.slab;
  const Usage sum = SumOfUsage(callers);
  return RecordForPrograms("slab.summary",
                           {{"recorded", replay.Recorded(Allocator::kSlab)},
                            {"allocations", slab.allocations},
                            {"bytes_requested", slab.bytes_requested},
                            {"bytes_allocated", slab.bytes_allocated},
                            {"bytes_wasted", sum.bytes_wasted()},
                            {"waste_percent", sum.waste_percent()},
                            {"bytes_freed", slab.bytes_freed},
                            {"bytes_outstanding", slab.bytes_outstanding},
                            {"freed", slab.frees},
                            {"inferred_frees", slab.inferred_frees},
                            {"outstanding", slab.outstanding},
                            {"frees", slab.free_events},
                            {"unmatched_frees", slab.unmatched_frees},
                            {"null_frees", totals.null_frees},
                            {"failures", slab.failures},
                            {"zero_size", totals.zero_size},
                            {"repeated_large_kmallocs", totals.repeated_large_kmallocs},
                            {"pingpong", sum.pingpong},
                            {"cross_node", CrossNodeCount(replay, totals)}});
}

Table PageSummaryRecord(Replay& replay, const LifetimeTotals& totals) {
  const AllocatorTotals& page = totals.page;
  const Target& target = replay.capture().facts().target;
  return RecordForPrograms("page.summary",
                           {{"recorded", replay.Recorded(Allocator::kPage)},
                            {"allocations", page.allocations},
                            {"bytes_allocated", PageBytesCell(target, page.bytes_allocated)},
                            {"bytes_freed", PageBytesCell(target, page.bytes_freed)},
                            {"bytes_outstanding", PageBytesCell(target, page.bytes_outstanding)},
                            {"freed", page.frees},
                            {"inferred_frees", page.inferred_frees},
                            {"outstanding", page.outstanding},
                            {"frees", page.free_events},
                            {"bytes_in_frees", PageBytesCell(target, page.bytes_free_events)},
                            {"unmatched_frees", page.unmatched_frees},
                            {"bytes_unmatched", PageBytesCell(target, page.bytes_unmatched)},
                            {"failures", page.failures},
                            {"bytes_failed", PageBytesCell(target, page.bytes_failed)}});
}

Table SlabSummaryText(Replay& replay, const LifetimeTotals& totals,
                      const std::vector<UsageRow>& callers) {
  const AllocatorTotals& slab = totals.slab;
  const Usage sum = SumOfUsage(callers);
  const std::optional<uint64_t> cross_node = CrossNodeCount(replay, totals);

  Table table{.title = "Slab summary"};
  const auto add = [&table](const char* title, Value value, Unit unit = Unit::kPlain) {
    table.AddField({"", title, unit}, std::move(value));
  };
  add("Bytes requested", ExactAndRoundedBytes(slab.bytes_requested));
  add("Bytes allocated", ExactAndRoundedBytes(slab.bytes_allocated));
  add("Bytes freed", ExactAndRoundedBytes(slab.bytes_freed));
  add("Bytes outstanding (net)", ExactAndRoundedBytes(slab.bytes_outstanding));
  add("Bytes wasted", sum.bytes_wasted() < 0
                          ? Value(sum.bytes_wasted())
                          : ExactAndRoundedBytes(slab.bytes_allocated - slab.bytes_requested));
  add("Internal fragmentation", sum.waste_percent(), Unit::kPercent);
  add("Allocations",
      fmt::format("{} ({} freed, {} inferred freed, {} outstanding)", slab.allocations, slab.frees,
                  slab.inferred_frees, slab.outstanding));
  add("Cross-node allocations",
      cross_node ? Value(fmt::format("{}/{}", *cross_node, slab.allocations)) : Value());
  add("Ping-pong frees", sum.pingpong);
  add("Unmatched frees", slab.unmatched_frees);
  add("Failed allocations", slab.failures);
  if (totals.zero_size != 0) add("Zero-size allocations", totals.zero_size);
  if (totals.repeated_large_kmallocs != 0) {
    add("Large kmallocs",
        fmt::format("{} reported twice, counted once", totals.repeated_large_kmallocs));
  }
  return table;
}

Table PageSummaryText(Replay& replay, const LifetimeTotals& totals) {
  const AllocatorTotals& page = totals.page;
  const Target& target = replay.capture().facts().target;
  Table table{
      .title = "Page summary",
      .columns = {{"", "Requests"}, {"", "Count"}, {"", "Bytes"}, {"", "Size", Unit::kBytes}}};
  const auto add = [&](const char* what, uint64_t count, uint64_t bytes) {
    table.rows.push_back({what, count, PageBytesCell(target, bytes), PageBytesCell(target, bytes)});
  };
  add("Allocations", page.allocations, page.bytes_allocated);
  add("  freed again", page.frees + page.inferred_frees, page.bytes_freed);
  add("  outstanding", page.outstanding, page.bytes_outstanding);
  add("Frees", page.free_events, page.bytes_free_events);
  add("  unmatched", page.unmatched_frees, page.bytes_unmatched);
  add("Failures", page.failures, page.bytes_failed);
  if (page.inferred_frees != 0) {
    table.note =
        fmt::format("Freed again includes {} inferred from a page's reuse.", page.inferred_frees);
  }
  return table;
}

}  // namespace kmem
