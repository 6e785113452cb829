#include "kmem/analysis/views/diff.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "kmem/analysis/names/stable_name.h"
#include "kmem/analysis/views/grouping.h"
#include "kmem/analysis/views/trust.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// By DiffOptions::Metric.
constexpr std::array<const char*, 3> kDiffMetrics = {"outstanding", "allocated", "wasted"};

struct DiffSum {
  uint64_t allocations = 0;
  uint64_t outstanding = 0;
  std::array<uint64_t, kDiffMetrics.size()> bytes{};

  void Add(const DiffSum& more) {
    allocations += more.allocations;
    outstanding += more.outstanding;
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] += more.bytes[i];
  }
};

class DiffObserver : public LifetimeObserver {
 public:
  void OnAllocate(const Allocation& allocation, const Origin& origin) override {
    if (by_origin_.size() <= allocation.origin) by_origin_.resize(allocation.origin + 1);
    const uint64_t size = origin.bytes_allocated;
    by_origin_[allocation.origin].Add(
        {.allocations = 1, .bytes = {0, size, size - std::min(origin.bytes_requested, size)}});
  }
  void OnOutstanding(const Allocation& allocation, const Origin& /*origin*/,
                     Portion portion) override {
    by_origin_[allocation.origin].Add({.outstanding = 1, .bytes = {portion.bytes, 0, 0}});
  }

  const std::vector<DiffSum>& by_origin() const { return by_origin_; }

 private:
  std::vector<DiffSum> by_origin_;
};

// Joins the names that share an address in either kernel, as each may have shown another of them.
class FunctionAliases {
 public:
  void Learn(Replay& replay) {
    const Catalog& catalog = replay.catalog();
    for (OriginId id = 0; id < catalog.origin_count(); ++id) {
      const Site& site = catalog.site(catalog.origin(id).site);
      if (site.location.symbol.empty()) continue;
      shown_.insert(StableFunctionName(site.location.symbol));
      if (!site.address || !site.location.offset) continue;
      for (const SymbolListing& listing : replay.capture().Symbols()) {
        LearnAt(listing.symbols, *site.address - *site.location.offset, site.location.symbol);
      }
    }
  }

  // The first, in byte order, of the function's names that a call site has.
  std::string Canonical(std::string_view symbol) const {
    std::string name = StableFunctionName(symbol);
    const auto family = families_.find(name);
    if (family == families_.end()) return name;
    const std::set<std::string>& names = *family->second;
    const auto shown = std::find_if(names.begin(), names.end(), [this](const std::string& one) {
      return shown_.contains(one);
    });
    return shown != names.end() ? *shown : name;
  }

 private:
  // More names than this at one address mark a section's start or a folded stub.
  static constexpr size_t kMostAliases = 8;

  void LearnAt(const KernelSymbols& symbols, uint64_t address, std::string_view symbol) {
    std::vector<std::string_view> names;
    for (size_t i = symbols.IndexAtOrBefore(address).value_or(symbols.size());
         i < symbols.size() && symbols[i].address == address; ++i) {
      if (names.size() == kMostAliases) return;
      names.push_back(symbols[i].name);
    }
    if (std::find(names.begin(), names.end(), symbol) == names.end()) return;
    for (const std::string_view alias : names) {
      if (NamesOneFunction(alias)) Join(StableFunctionName(symbol), StableFunctionName(alias));
    }
  }

  // Every module has these two, and a section's marker lies on whichever function comes first.
  static bool NamesOneFunction(std::string_view name) {
    return name != "init_module" && name != "cleanup_module" && !name.starts_with('$') &&
           !name.starts_with(".L") && !name.ends_with("text") && !name.ends_with("text_start") &&
           !name.ends_with("text_end");
  }

  void Join(const std::string& a, const std::string& b) {
    if (a == b) return;
    auto joined = std::make_shared<std::set<std::string>>(std::set<std::string>{a, b});
    for (const std::string& name : {a, b}) {
      if (const auto family = families_.find(name); family != families_.end()) {
        joined->insert(family->second->begin(), family->second->end());
      }
    }
    for (const std::string& name : *joined) families_[name] = joined;
  }

  std::set<std::string> shown_;
  std::map<std::string, std::shared_ptr<std::set<std::string>>> families_;
};

struct DiffRow {
  std::array<DiffSum, 2> sums;  // Of A and of B.
  std::optional<std::string> module;
};

class Differ {
 public:
  Differ(Replay& a, Replay& b, const DiffOptions& options) : replays_{&a, &b}, options_(options) {
    for (size_t side = 0; side < 2; ++side) {
      replays_[side]->Run({&observers_[side]}, {.slab = options.slab, .page = options.page});
      aliases_.Learn(*replays_[side]);
    }
  }

  DiffResult Finish() {
    Table heading{.path = ".", .title = "Compared", .form = Table::Form::kRecord};
    heading.AddField({"a", "A"}, replays_[0]->capture().name());
    heading.AddField({"b", "B"}, replays_[1]->capture().name());
    heading.AddField({"metric", "Bytes that are"}, kDiffMetrics[metric()]);
    if (options_.slab) Compare(Allocator::kSlab, heading);
    if (options_.page) Compare(Allocator::kPage, heading);
    if (options_.fail_over && !compared_) {
      throw Error(
          fmt::format("{} and {}: they have no kind of allocation in common, so "
                      "--fail-over can judge nothing; record both with the same events",
                      replays_[0]->capture().name(), replays_[1]->capture().name()));
    }
    heading.AddField({"over_limit", options_.fail_over ? "Over the limit" : ""},
                     options_.fail_over ? Value(result_.over_limit) : Value());
    result_.report.tables.insert(result_.report.tables.begin(), std::move(heading));
    for (const Replay* replay : replays_) {
      for (const Notice& notice : replay->notices()) Tell(*replay, notice.kind, notice.message);
    }
    return std::move(result_);
  }

 private:
  size_t metric() const { return static_cast<size_t>(options_.metric); }
  int64_t Change(const DiffRow& row) const {
    return SignedChange(row.sums[0].bytes[metric()], row.sums[1].bytes[metric()]);
  }

  void Tell(const Replay& about, std::string kind, const std::string& message) {
    result_.report.notices.push_back(
        {std::move(kind), (&about == replays_[0] ? "A: " : "B: ") + message});
  }

  bool Comparable(Allocator allocator) {
    const std::array<bool, 2> has = {replays_[0]->Recorded(allocator),
                                     replays_[1]->Recorded(allocator)};
    if (!has[0] && !has[1]) return false;
    for (size_t side = 0; side < 2; ++side) {
      Replay& replay = *replays_[side];
      if (!has[side]) {
        Tell(replay, "not_compared",
             fmt::format("it has no {} events, so they are not compared", AllocatorKey(allocator)));
        return false;
      }
      if (allocator == Allocator::kPage && !replay.capture().facts().target.page_size) {
        Tell(replay, "not_compared",
             "its page size is unknown, so pages are not compared; give --page-size");
        return false;
      }
    }
    return true;
  }

  // A function's module is no part of the key, as another build may have it built in. Addresses
  // mean nothing in another boot, so all that is unnamed in one module shares a row.
  std::map<Group, DiffRow> Gather(Allocator allocator) const {
    std::map<Group, DiffRow> rows;
    for (size_t side = 0; side < 2; ++side) {
      const std::vector<DiffSum>& sums = observers_[side].by_origin();
      const Catalog& catalog = replays_[side]->catalog();
      for (OriginId id = 0; id < sums.size(); ++id) {
        const Origin& origin = catalog.origin(id);
        if (sums[id].allocations == 0 || origin.allocator() != allocator) continue;
        const Site& site = catalog.site(origin.site);
        Group group{.for_slab = origin.for_slab};
        if (site.location.symbol.empty()) {
          group.module = site.Module();
        } else {
          group.name = aliases_.Canonical(site.location.symbol);
        }
        DiffRow& row = rows[group];
        row.sums[side].Add(sums[id]);
        if (site.Module()) row.module = site.Module();
      }
    }
    return rows;
  }

  const char* Status(const DiffRow& row) const {
    const int64_t change = Change(row);
    if (change == 0) return "same";
    if (change > 0) return row.sums[0].bytes[metric()] == 0 ? "new" : "grew";
    return row.sums[1].bytes[metric()] == 0 ? "gone" : "shrank";
  }

  std::vector<Column> Columns() const {
    const bool outstanding = options_.metric == DiffOptions::Metric::kOutstanding;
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

  std::vector<Value> Cells(const DiffRow& row, const DiffRow& total) {
    const auto& [a, b] = row.sums;
    std::optional<bool> over;
    if (options_.fail_over) {
      over = options_.fail_over->PassedBy(Change(row), total.sums[0].bytes[metric()]);
      result_.over_limit = result_.over_limit || *over;
    }
    return {Change(row),   a.bytes[metric()], b.bytes[metric()], a.outstanding, b.outstanding,
            a.allocations, b.allocations,     Status(row),       over};
  }

  void Compare(Allocator allocator, Table& heading) {
    const bool slab = allocator == Allocator::kSlab;
    Table table{.path = AllocatorKey(allocator), .columns = Columns()};
    AddGroupColumns(table.columns, GroupBy::kFunction, allocator);
    if (!Comparable(allocator)) {
      result_.report.tables.push_back(std::move(table));
      return;
    }
    compared_ = true;

    const std::map<Group, DiffRow> gathered = Gather(allocator);
    std::vector<std::pair<Group, DiffRow>> rows(gathered.begin(), gathered.end());
    // Rows with no change come last, so that text can leave them out.
    const auto rank = [this](const DiffRow& row) {
      return std::pair(Change(row) != 0, Change(row));
    };
    std::stable_sort(rows.begin(), rows.end(),
                     [&](const auto& a, const auto& b) { return rank(a.second) > rank(b.second); });
    DiffRow total;
    size_t changed = 0;
    for (const auto& [group, row] : rows) {
      total.sums[0].Add(row.sums[0]);
      total.sums[1].Add(row.sums[1]);
      changed += Change(row) != 0 ? 1 : 0;
    }
    for (auto& [group, row] : rows) {
      group.module = row.module;
      AddGroupCells(table.rows.emplace_back(Cells(row, total)), replays_[0]->catalog(),
                    GroupBy::kFunction, allocator, group);
    }
    if (changed != 0) table.title = slab ? "Slab by function" : "Pages by function";
    table.text_rows = std::min(changed, options_.text_rows);
    result_.report.tables.push_back(std::move(table));
    result_.report.tables.push_back({.path = fmt::format("summary.{}", AllocatorKey(allocator)),
                                     .form = Table::Form::kRecord,
                                     .columns = Columns(),
                                     .rows = {Cells(total, total)}});
    heading.AddField(
        {"", slab ? "Slab" : "Pages"},
        fmt::format("{} to {} ({})", FormatSize(total.sums[0].bytes[metric()]),
                    FormatSize(total.sums[1].bytes[metric()]), SizeChangeText(Change(total))));
    WarnOfMissingFrees(allocator);
  }

  void WarnOfMissingFrees(Allocator allocator) {
    if (options_.metric != DiffOptions::Metric::kOutstanding) return;
    for (Replay* replay : replays_) {
      if (const Doubts doubts = RecordingDoubts(*replay, allocator); doubts.grave()) {
        const Notice notice = UnreliableNotice(allocator, doubts);
        Tell(*replay, notice.kind, notice.message);
      }
    }
  }

  std::array<Replay*, 2> replays_;
  const DiffOptions& options_;
  std::array<DiffObserver, 2> observers_;
  FunctionAliases aliases_;
  DiffResult result_;
  bool compared_ = false;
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

DiffResult MakeDiffReport(Replay& a, Replay& b, const DiffOptions& options) {
  return Differ(a, b, options).Finish();
}

}  // namespace kmem
