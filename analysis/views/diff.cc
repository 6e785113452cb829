#include "kmem/analysis/views/diff.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/query/rollup.h"
#include "kmem/analysis/views/diff_suspects.h"
#include "kmem/analysis/views/stable_naming.h"
#include "kmem/analysis/views/trust.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kDiffStacksShown = 3;

// By DiffOptions::Metric.
constexpr auto kDiffMetrics = std::to_array<std::pair<const char*, uint64_t Amounts::*>>({
    {"outstanding", &Amounts::bytes_outstanding},
    {"allocated", &Amounts::bytes_allocated},
    {"wasted", &Amounts::bytes_wasted},
});

struct DiffRow {
  RowKey key;
  std::array<Amounts, 2> sums;  // Of A and of B.
  std::optional<bool> over_limit;
};

struct DiffMetric {
  uint64_t Amounts::*bytes;

  int64_t Change(const DiffRow& row) const {
    return SignedChange(row.sums[0].*bytes, row.sums[1].*bytes);
  }

  const char* Status(const DiffRow& row) const {
    const int64_t change = Change(row);
    if (change == 0) return "same";
    if (change > 0) return row.sums[0].*bytes == 0 ? "new" : "grew";
    return row.sums[1].*bytes == 0 ? "gone" : "shrank";
  }

  std::vector<Column> Columns() const {
    const bool outstanding = bytes == &Amounts::bytes_outstanding;
    return {{"bytes_change", "Change", Unit::kBytes},
            {"bytes_a", "A", Unit::kBytes},
            {"bytes_b", "B", Unit::kBytes},
            {"objects_a", outstanding ? "Count in A" : ""},
            {"objects_b", outstanding ? "Count in B" : ""},
            {"allocations_a", outstanding ? "" : "Count in A"},
            {"allocations_b", outstanding ? "" : "Count in B"},
            {"status", "Status"},
            {"over_limit", ""}};
  }

  TableRow Cells(const DiffRow& row) const {
    const auto& [a, b] = row.sums;
    return {Change(row),   a.*bytes,      b.*bytes,    a.outstanding, b.outstanding,
            a.allocations, b.allocations, Status(row), row.over_limit};
  }
};

class Differ {
 public:
  // `replays` are A, B and then the other baselines.
  Differ(std::vector<Replay*> replays, const DiffOptions& options)
      : replays_(std::move(replays)),
        options_(options),
        metric_{kDiffMetrics[static_cast<size_t>(options.metric)].second},
        has_suspects_(options.metric == DiffOptions::Metric::kOutstanding) {
    for (const Replay* replay : replays_) {
      if (!options.fail_over || (has_suspects_ && !options.judges_tables)) break;
      if (!replay->capture().facts().recording.sampling) continue;
      throw Error(replay->capture().name() +
                  ": is a sample, and only the suspects' gate allows for its error; drop --slab, "
                  "--page and --metric");
    }
    Details details{.cache = has_suspects_, .owner = has_suspects_};
    details.Add(DetailsOf(options.by));
    for (Replay* replay : replays_) totals_.push_back(replay->Run({}, {options.kinds, details}));
    naming_ = std::make_shared<StableNaming>(replays_);
    for (const KindInfo& info : kKinds) {
      const auto has_it = [&](const Replay* replay) { return replay->Recorded(info.kind); };
      if (std::all_of(replays_.begin(), replays_.end(), has_it)) in_common_.Add(info.kind);
    }
  }

  DiffResult Finish() {
    Table heading{.path = ".", .title = "Compared", .form = Table::Form::kRecord};
    heading.AddField({"a", "A"}, replays_[0]->capture().name());
    heading.AddField({"b", "B"}, replays_[1]->capture().name());
    for (const Replay* baseline : std::span(replays_).subspan(2)) {
      heading.AddField({"", "Or, if higher"}, baseline->capture().name());
    }
    heading.AddField({"metric", "Bytes that are"},
                     kDiffMetrics[static_cast<size_t>(options_.metric)].first);
    KindSet kinds = replays_[0]->Shown(options_.kinds);
    kinds.Add(replays_[1]->Shown(options_.kinds));
    for (const Grouping& grouping :
         Grouping::OfTables(options_.by, kinds, replays_[0]->catalog(), replays_[0]->target())) {
      Compare(grouping.For(replays_[0]->catalog(), replays_[0]->target(), naming_), heading);
    }
    if (options_.fail_over) RequireSomethingToJudge();
    if (has_suspects_) CompareSuspects(heading);
    heading.AddField({"over_limit", options_.fail_over ? "Over the limit" : ""},
                     options_.fail_over ? Value(result_.over_limit) : Value());
    result_.report.tables.insert(result_.report.tables.begin(), std::move(heading));
    for (const Replay* replay : replays_) {
      for (const Notice& notice : replay->notices()) Tell(*replay, notice);
    }
    return std::move(result_);
  }

 private:
  void Tell(const Replay& about, const Notice& notice) {
    std::string side = &about == replays_[0] ? "A" : "B";
    if (&about != replays_[0] && &about != replays_[1]) side = about.capture().name();
    result_.report.notices.push_back({notice.kind, side + ": " + notice.message});
  }

  void KeepHighest(std::array<Amounts, 2>& sums, size_t side, const Amounts& amounts) const {
    if (side < 2 || amounts.*metric_.bytes > sums[0].*metric_.bytes)
      sums[side == 1 ? 1 : 0] = amounts;
  }

  void CompareSuspects(Table& heading) {
    std::vector<std::map<KeyPart, OwnerSum>> sides;
    for (size_t side = 0; side < replays_.size(); ++side) {
      const Ledger& ledger = totals_[side].ledger;
      sides.push_back(SumByOwner(ledger, replays_[side]->catalog(), replays_[side]->target(),
                                 *naming_, in_common_, [&](EntryId id) {
                                   return compared_.Has(ledger.origin(id).kind) ? ledger.amounts(id)
                                                                                : Amounts();
                                 }));
    }
    SuspectsDiff suspects = DiffSuspects(sides, options_.fail_over, options_.text_rows);
    if (!options_.judges_tables) result_.over_limit = suspects.over_limit;
    heading.AddField({"", "Of that, can leak"}, suspects.summary);
    std::vector<Table>& tables = result_.report.tables;
    tables.insert(tables.begin(), std::move(suspects.table));
    tables.push_back(std::move(suspects.total));
  }

  // A gate that checked nothing must not pass.
  void RequireSomethingToJudge() const {
    if (has_rows_) return;
    const char* cause = "neither has an allocation";
    const char* remedy = "record while the code under test runs";
    if (compared_.empty()) {
      cause = "they have no kind of allocation in common";
      remedy = "record both with the same events";
    } else if (replays_[0]->filter().NarrowsAnything()) {
      cause = "no allocation of either passes the filters";
      remedy = "check the filters against `kmem-report stat`";
    }
    throw Error(fmt::format("{} and {}: {}, so --fail-over can judge nothing; {}",
                            replays_[0]->capture().name(), replays_[1]->capture().name(), cause,
                            remedy));
  }

  bool Comparable(Kind kind) {
    if (!replays_[0]->Recorded(kind) && !replays_[1]->Recorded(kind)) return false;
    for (const Replay* replay : replays_) {
      if (!replay->Recorded(kind)) {
        Tell(*replay, {"not_compared", fmt::format("it has no {} events, so they are not compared",
                                                   InfoOf(kind).key)});
        return false;
      }
      if (BytesCell(replay->target(), kind, 0).is_null()) {
        Tell(*replay, {"not_compared",
                       "its page size is unknown, so pages are not compared; give --page-size"});
        return false;
      }
    }
    return true;
  }

  std::vector<DiffRow> Gather(const Grouping& grouping) const {
    std::map<RowKey, std::array<Amounts, 2>> sums;
    for (size_t side = 0; side < replays_.size(); ++side) {
      const Grouping own =
          grouping.For(replays_[side]->catalog(), replays_[side]->target(), naming_);
      for (RollupRow& row : Rollup(totals_[side].ledger, own)) {
        if (compared_.Has(row.key.kind)) KeepHighest(sums[std::move(row.key)], side, row.amounts);
      }
    }
    std::vector<DiffRow> rows;
    rows.reserve(sums.size());
    for (; !sums.empty(); sums.erase(sums.begin())) {
      rows.push_back({sums.begin()->first, sums.begin()->second});
    }
    // Rows with no change come last, so that text can leave them out.
    SortLargestFirst(rows, [this](const DiffRow& row) {
      return std::pair(metric_.Change(row) != 0, metric_.Change(row));
    });
    return rows;
  }

  void Judge(DiffRow& row) {
    if (!options_.fail_over) return;
    row.over_limit =
        options_.fail_over->PassedBy(metric_.Change(row), totals_[0][row.key.kind].*metric_.bytes);
    result_.over_limit = result_.over_limit || *row.over_limit;
  }

  void Compare(const Grouping& grouping, Table& heading) {
    std::vector<Table> summaries;
    for (const Kind kind : grouping.kinds().List()) {
      if (!Comparable(kind)) continue;
      compared_.Add(kind);
      summaries.push_back(Summary(kind, heading));
    }
    std::vector<DiffRow> rows = Gather(grouping);
    has_rows_ = has_rows_ || !rows.empty();
    size_t changed = 0;
    for (DiffRow& row : rows) {
      Judge(row);
      changed += metric_.Change(row) != 0 ? 1 : 0;
    }

    const std::optional<Kind>& kind = grouping.only_kind();
    Table table{.path = kind ? InfoOf(*kind).key : "rows",
                .columns = metric_.Columns(),
                .text_rows = std::min(changed, options_.text_rows)};
    if (changed != 0) {
      table.title =
          fmt::format("{} by {}", kind ? InfoOf(*kind).title : "Change", grouping.Names());
    }
    if (!kind)
      table.columns.insert(table.columns.end(), {{"bytes_allocated"}, {"bytes_outstanding"}});
    grouping.AddColumns(table.columns);
    Table stacks = grouping.StacksTable(FirstKeys(rows, std::min(changed, kDiffStacksShown)));
    table.StreamRows(
        std::move(rows), [grouping, metric = metric_](const DiffRow& row, TableRow& cells) {
          cells = metric.Cells(row);
          if (!grouping.only_kind()) {
            cells.insert(cells.end(), {row.sums[1].bytes_allocated, row.sums[1].bytes_outstanding});
          }
          grouping.AddCells(cells, row.key);
        });
    std::vector<Table>& tables = result_.report.tables;
    tables.insert(tables.end(), {table, stacks});
    tables.insert(tables.end(), summaries.begin(), summaries.end());
  }

  Table Summary(Kind kind, Table& heading) {
    DiffRow total{{kind}};
    for (size_t side = 0; side < totals_.size(); ++side)
      KeepHighest(total.sums, side, totals_[side][kind]);
    Judge(total);
    heading.AddField({"", InfoOf(kind).title},
                     fmt::format("{} to {} ({})", FormatSize(total.sums[0].*metric_.bytes),
                                 FormatSize(total.sums[1].*metric_.bytes),
                                 SizeChangeText(metric_.Change(total))));
    for (Replay* replay : replays_) {
      const Doubts doubts = RecordingDoubts(*replay, kind);
      if (options_.metric == DiffOptions::Metric::kOutstanding && doubts.grave()) {
        Tell(*replay, UnreliableNotice(kind, doubts));
      }
    }
    return {.path = fmt::format("summary.{}", InfoOf(kind).key),
            .form = Table::Form::kRecord,
            .columns = metric_.Columns(),
            .rows = {metric_.Cells(total)}};
  }

  std::vector<Replay*> replays_;
  const DiffOptions& options_;
  DiffMetric metric_;
  bool has_suspects_;
  std::vector<LifetimeTotals> totals_;
  std::shared_ptr<Naming> naming_;
  DiffResult result_;
  KindSet in_common_ = KindSet::None();
  KindSet compared_ = KindSet::None();
  bool has_rows_ = false;
};

}  // namespace

std::optional<GrowthLimit> GrowthLimit::Parse(std::string_view text) {
  if (text.ends_with('%')) {
    // A decimal fraction, in billionths.
    const std::optional<uint64_t> scaled = ParseSeconds(text.substr(0, text.size() - 1));
    if (!scaled) return std::nullopt;
    return GrowthLimit{.percent = static_cast<double>(*scaled) / 1e9};
  }
  const std::optional<uint64_t> size = ParseSize(text);
  if (!size) return std::nullopt;
  return GrowthLimit{.bytes = *size};
}

bool GrowthLimit::PassedBy(int64_t growth, uint64_t total_before) const {
  if (growth <= 0) return false;
  if (!percent) return static_cast<uint64_t>(growth) > bytes;
  return static_cast<double>(growth) * 100 > *percent * static_cast<double>(total_before);
}

DiffResult MakeDiffReport(Replay& a, Replay& b, const DiffOptions& options,
                          const std::vector<Replay*>& baselines) {
  std::vector<Replay*> replays = {&a, &b};
  replays.insert(replays.end(), baselines.begin(), baselines.end());
  return Differ(std::move(replays), options).Finish();
}

}  // namespace kmem
