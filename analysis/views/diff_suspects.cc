#include "kmem/analysis/views/diff_suspects.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "kmem/analysis/query/columns.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

struct OwnerChange {
  // Of the highest baseline, and of B.
  std::array<uint64_t, 2> all{};
  std::array<uint64_t, 2> own{};
  std::array<uint64_t, 2> errors{};  // Of `own`.

  void Add(size_t side, uint64_t all_bytes, uint64_t own_bytes, uint64_t error) {
    const size_t at = side == 1 ? 1 : 0;
    if (own_bytes >= own[at]) errors[at] = error;
    all[at] = std::max(all[at], all_bytes);
    own[at] = std::max(own[at], own_bytes);
  }
  int64_t change() const { return SignedChange(all[0], all[1]); }
  int64_t own_change() const { return SignedChange(own[0], own[1]); }
  int64_t error() const { return std::llround(std::hypot(errors[0], errors[1])); }
};

}  // namespace

SuspectsDiff DiffSuspects(std::span<const std::map<KeyPart, OwnerSum>> sides,
                          const std::optional<GrowthLimit>& limit, size_t text_rows) {
  std::map<KeyPart, OwnerChange> owners;
  OwnerChange total;
  for (size_t side = 0; side < sides.size(); ++side) {
    Amounts all;
    Amounts own;
    double error = 0;
    for (const auto& [owner, sum] : sides[side]) {
      if (sum.all.outstanding == 0) continue;
      owners[owner].Add(side, sum.all.bytes_outstanding, sum.own.bytes_outstanding, sum.own_error);
      error = std::hypot(error, sum.own_error);
      all.Add(sum.all);
      own.Add(sum.own);
    }
    total.Add(side, all.bytes_outstanding, own.bytes_outstanding, std::llround(error));
  }
  std::vector<std::pair<KeyPart, OwnerChange>> rows(owners.begin(), owners.end());
  SortLargestFirst(rows, [](const auto& row) {
    return std::pair(std::max<int64_t>(row.second.own_change(), 0), row.second.change());
  });

  SuspectsDiff result;
  const bool estimates = total.error() != 0;
  const auto cells = [&](const OwnerChange& change) -> TableRow {
    std::optional<bool> over;
    // What the chance of a sample could explain fails no gate.
    if (limit)
      over =
          limit->PassedBy(std::max<int64_t>(change.own_change(), 0) - change.error(), total.own[0]);
    result.over_limit = result.over_limit || over == true;
    TableRow row = {change.own_change(), change.change(), change.all[0], change.all[1], over};
    if (estimates) row.emplace_back(change.error());
    return row;
  };
  std::vector<Column> columns = {{"bytes_change_counted", "Can leak", Unit::kBytes},
                                 {"bytes_change", "Change", Unit::kBytes},
                                 {"bytes_a", "A", Unit::kBytes},
                                 {"bytes_b", "B", Unit::kBytes},
                                 {"over_limit", limit ? "Over the limit" : ""}};
  if (estimates) columns.push_back(kErrorColumn);
  result.total = {.path = "summary.suspects",
                  .form = Table::Form::kRecord,
                  .columns = columns,
                  .rows = {cells(total)}};
  result.summary = fmt::format("{} to {} ({})", FormatSize(total.own[0]), FormatSize(total.own[1]),
                               SizeChangeText(total.own_change()));
  Table& table = result.table;
  table = {.path = "suspects", .columns = columns, .is_of_suspects = true};
  table.columns.insert(table.columns.end(), {{"function", ""}, {"module", ""}, {"", "Owner"}});
  size_t grown = 0;
  for (const auto& [owner, change] : rows) {
    TableRow& row = table.rows.emplace_back(cells(change));
    row.insert(row.end(), {owner.name, owner.module, OwnerLabel(owner)});
    grown += change.own_change() > 0 ? 1 : 0;
  }
  table.text_rows = std::min(grown, text_rows);
  if (grown != 0) table.title = "Suspects: the owners whose memory grew";
  return result;
}

}  // namespace kmem
