#include "kmem/analysis/views/kind_summary.h"

#include <fmt/core.h>

#include "kmem/analysis/query/columns.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

std::optional<uint64_t> CrossNodeCount(Replay& replay, const EventOddities& odd) {
  if (replay.target().nodes.empty()) return std::nullopt;
  return odd.cross_node;
}

std::string ExactAndRoundedBytes(uint64_t bytes) {
  constexpr uint64_t kKibibyte = 1024;
  return bytes < kKibibyte ? std::to_string(bytes)
                           : fmt::format("{} ({})", bytes, FormatSize(bytes));
}

Table ObjectSummaryRecord(Replay& replay, const LifetimeTotals& totals, Kind kind) {
  const KindTotals& sum = totals[kind];
  const bool sampled = kind == Kind::kSlab && replay.capture().facts().recording.sampling;
  // The engine sets these aside for slab alone.
  const EventOddities odd = kind == Kind::kSlab ? totals.oddities() : EventOddities();
  return RecordForPrograms(fmt::format("{}.summary", InfoOf(kind).key),
                           {{"recorded", replay.Recorded(kind)},
                            {"allocations", sum.allocations},
                            {"bytes_requested", sum.bytes_requested},
                            {"bytes_allocated", sum.bytes_allocated},
                            {"bytes_wasted", sum.bytes_wasted},
                            {"waste_percent", Percent(sum.bytes_wasted, sum.bytes_allocated)},
                            {"bytes_freed", sum.bytes_freed},
                            {"bytes_outstanding", sum.bytes_outstanding},
                            {"freed", sum.frees},
                            {"inferred_frees", sum.inferred_frees},
                            {"outstanding", sum.outstanding},
                            {"frees", sum.free_events},
                            {"unmatched_frees", sum.unmatched_frees},
                            {"null_frees", sampled ? Value() : sum.null_frees},
                            {"failures", sum.failures},
                            {"zero_size", sampled ? Value() : odd.zero_size},
                            {"repeated_large_kmallocs", odd.repeated_large_kmallocs},
                            {"pingpong", sum.pingpong},
                            {"cross_node", CrossNodeCount(replay, odd)}});
}

Table PageSummaryRecord(Replay& replay, const LifetimeTotals& totals) {
  const KindTotals& page = totals[Kind::kPage];
  const Target& target = replay.target();
  return RecordForPrograms("page.summary",
                           {{"recorded", replay.Recorded(Kind::kPage)},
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

Table ObjectSummaryText(Replay& replay, const LifetimeTotals& totals, Kind kind) {
  const KindTotals& sum = totals[kind];
  const EventOddities odd = kind == Kind::kSlab ? totals.oddities() : EventOddities();
  const std::optional<uint64_t> cross_node = CrossNodeCount(replay, odd);

  Table table{.title = fmt::format("{} summary", InfoOf(kind).adjective)};
  const auto add = [&table](const char* title, Value value, Unit unit = Unit::kPlain) {
    table.AddField({"", title, unit}, std::move(value));
  };
  add("Bytes requested", ExactAndRoundedBytes(sum.bytes_requested));
  add("Bytes allocated", ExactAndRoundedBytes(sum.bytes_allocated));
  add("Bytes freed", ExactAndRoundedBytes(sum.bytes_freed));
  add("Bytes outstanding (net)", ExactAndRoundedBytes(sum.bytes_outstanding));
  add("Bytes wasted", ExactAndRoundedBytes(sum.bytes_wasted));
  add("Internal fragmentation", Percent(sum.bytes_wasted, sum.bytes_allocated), Unit::kPercent);
  add("Allocations", fmt::format("{} ({} freed, {} inferred freed, {} outstanding)",
                                 sum.allocations, sum.frees, sum.inferred_frees, sum.outstanding));
  add("Cross-node allocations",
      cross_node ? Value(fmt::format("{}/{}", *cross_node, sum.allocations)) : Value());
  add("Ping-pong frees", sum.pingpong);
  add("Unmatched frees", sum.unmatched_frees);
  add("Failed allocations", sum.failures);
  if (odd.zero_size != 0) add("Zero-size allocations", odd.zero_size);
  if (odd.repeated_large_kmallocs != 0) {
    add("Large kmallocs",
        fmt::format("{} reported twice, counted once", odd.repeated_large_kmallocs));
  }
  return table;
}

Table PageSummaryText(Replay& replay, const LifetimeTotals& totals) {
  const KindTotals& page = totals[Kind::kPage];
  const Target& target = replay.target();
  Table table{
      .title = "Page summary",
      .columns = {{"", "Requests"}, {"", "Count"}, {"", "Bytes"}, {"", "Size", Unit::kBytes}},
      .is_whole = true};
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

}  // namespace

uint64_t CarriedBytes(const Ledger& ledger, Kind kind) {
  uint64_t bytes = 0;
  for (const EntryId id : ledger.ids()) {
    if (ledger.key(id).mark != EntryKey::kCarried || ledger.origin(id).kind != kind) continue;
    bytes = SaturatingSum(bytes, ledger.amounts(id).bytes_outstanding);
  }
  return bytes;
}

Table SummaryRecord(Replay& replay, const LifetimeTotals& totals, Kind kind) {
  Table table = InfoOf(kind).in_page_frames ? PageSummaryRecord(replay, totals)
                                            : ObjectSummaryRecord(replay, totals, kind);
  if (const uint64_t carried = CarriedBytes(totals.ledger, kind)) {
    table.AddField({"bytes_carried", ""}, carried);
  }
  if (!totals.ledger.has_estimates()) return table;
  table.AddField({"bytes_error", ""}, totals.ledger.ErrorOf(kind, Measure::kAllocated));
  table.AddField({"bytes_outstanding_error", ""},
                 totals.ledger.ErrorOf(kind, Measure::kOutstanding));
  return table;
}

Table SummaryText(Replay& replay, const LifetimeTotals& totals, Kind kind) {
  Table table = InfoOf(kind).in_page_frames ? PageSummaryText(replay, totals)
                                            : ObjectSummaryText(replay, totals, kind);
  if (const uint64_t carried = CarriedBytes(totals.ledger, kind)) {
    table.note += fmt::format("{}Another {} is outstanding from before these segments.",
                              table.note.empty() ? "" : " ", FormatSize(carried));
  }
  return table;
}

}  // namespace kmem
