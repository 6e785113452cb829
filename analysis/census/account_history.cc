#include "kmem/analysis/census/account_history.h"

#include <algorithm>
#include <array>
#include <span>

#include "kmem/analysis/census/text_kinds.h"
#include "kmem/analysis/census/text_sorter.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// A longer series is thinned evenly, which bounds the time and the memory that it takes.
constexpr size_t kMostSeriesPoints = 128;
constexpr size_t kSeriesParts = 4;
constexpr int64_t kLeastSteadyGrowth = 128 << 10;
constexpr int64_t kLeastPlainGrowth = 1 << 20;

bool LineMayLeak(std::string_view name) {
  constexpr auto kLines = std::to_array<std::string_view>(
      {sheet_line::kSlab, sheet_line::kSlabUnreclaimable, sheet_line::kPerCpu, sheet_line::kVmalloc,
       sheet_line::kDriverPages, "gpu", "dma_buffers"});
  return IsListed(name, kLines);
}

bool OwnerMayLeak(const MemoryOwner& owner) {
  constexpr std::array kCacheOrProcess = {
      "*fault*",       "*readahead*",   "*page_cache*",  "*pagecache*", "*filemap*",
      "*write_begin*", "*shmem*",       "*anon*",        "*folio*",     "wp_page_copy",
      "do_wp_page",    "*pte_alloc*",   "*pmd_alloc*",   "*pud_alloc*", "*d_alloc",
      "*alloc_inode*", "*buffer_head*", "grow_dev_page", "*getblk*",    "*swap*"};
  return owner.source == OwnerSource::kKmemleak ||
         std::none_of(kCacheOrProcess.begin(), kCacheOrProcess.end(),
                      [&](const char* pattern) { return GlobMatch(pattern, owner.code.first); });
}

struct SeriesPoint {
  uint64_t time_ns = 0;
  int64_t bytes = 0;
};

// The lowest level of each quarter must rise, and by no less than a third of the mean step. So
// neither a peak nor a level that was reached and held is steady.
bool RisesSteadily(std::span<const SeriesPoint> points) {
  std::array<double, kSeriesParts> lowest{};
  for (size_t part = 0; part < kSeriesParts; ++part) {
    const size_t first = points.size() * part / kSeriesParts;
    const auto some = points.subspan(first, points.size() * (part + 1) / kSeriesParts - first);
    const auto lower = [](const auto& a, const auto& b) { return a.bytes < b.bytes; };
    lowest.at(part) = static_cast<double>(std::min_element(some.begin(), some.end(), lower)->bytes);
  }
  const double step = (lowest.back() - lowest.front()) / (kSeriesParts - 1);
  const auto falters = [step](double a, double b) { return b - a < step / 3; };
  return step > 0 && std::adjacent_find(lowest.begin(), lowest.end(), falters) == lowest.end();
}

// The slope of the line of least squares.
std::optional<double> BytesPerHour(std::span<const SeriesPoint> points) {
  constexpr double kHourNs = 3600e9;
  const auto hours = [&](const SeriesPoint& point) {
    return static_cast<double>(point.time_ns - points.front().time_ns) / kHourNs;
  };
  double mean = 0;
  for (const SeriesPoint& point : points) mean += hours(point) / static_cast<double>(points.size());
  double rise = 0;
  double spread = 0;
  for (const SeriesPoint& point : points) {
    rise += (hours(point) - mean) * static_cast<double>(point.bytes);
    spread += (hours(point) - mean) * (hours(point) - mean);
  }
  return spread > 0 ? std::optional(rise / spread) : std::nullopt;
}

using SeriesOfRows = std::vector<std::pair<uint64_t, AccountRows>>;

std::vector<AccountGrowth> FindGrowth(const SeriesOfRows& series) {
  std::vector<AccountGrowth> growth;
  for (const auto& [name, row] : series.back().second.rows) {
    if (name.list == AccountList::kZones || name.name == sheet_line::kFree ||
        name.name == sheet_line::kPerCpuFree) {
      continue;
    }
    std::vector<SeriesPoint> points;
    for (const auto& [time_ns, rows] : series) {
      if (const std::optional<int64_t> bytes = rows.BytesOf(name))
        points.push_back({time_ns, *bytes});
    }
    AccountGrowth found{name, row.may_leak, points.front().bytes, points.back().bytes};
    if (points.size() >= kSeriesParts) found.steady = RisesSteadily(points);
    const int64_t least = found.steady ? kLeastSteadyGrowth : kLeastPlainGrowth;
    if (found.steady == false || found.bytes_last - least < found.bytes_first) continue;
    found.bytes_per_hour = BytesPerHour(points);
    growth.push_back(std::move(found));
  }
  std::stable_sort(growth.begin(), growth.end(), [](const auto& a, const auto& b) {
    return a.bytes_last - a.bytes_first > b.bytes_last - b.bytes_first;
  });
  return growth;
}

}  // namespace

std::optional<int64_t> AccountRows::BytesOf(const AccountRowName& name) const {
  if (const auto row = rows.find(name); row != rows.end()) {
    return static_cast<int64_t>(row->second.bytes);
  }
  const AccountRowName list{.list = name.list, .source = name.source};
  const auto covers = [&](const AccountRowName& each) { return each == name || each == list; };
  return std::any_of(zero_rows.begin(), zero_rows.end(), covers) ? std::optional<int64_t>(0)
                                                                 : std::nullopt;
}

AccountRows RowsOfAccount(const Account& account) {
  AccountRows all;
  // Half the range, so that any two can be subtracted.
  const auto add = [&all](AccountRowName name, uint64_t bytes, bool may_leak) {
    all.rows[std::move(name)] = {std::min(bytes, kMostCensusBytes / 2), may_leak};
  };
  const auto whole = [&all](const AccountRowName& list) {
    if (std::count(all.zero_rows.begin(), all.zero_rows.end(), list) == 0) {
      all.zero_rows.push_back(list);
    }
  };
  for (const BalanceLine& line : account.sheet.lines) {
    add({AccountList::kLines, line.name}, line.bytes, LineMayLeak(line.name));
  }
  // These lines are left out of a sheet when they hold nothing.
  const auto zero_unless_there = [&](bool known, std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (known && !account.sheet.Find(name)) all.zero_rows.push_back({AccountList::kLines, name});
    }
  };
  zero_unless_there(account.sheet_is_whole,
                    {sheet_line::kSwapCache, "secondary_page_tables", "hardware_corrupted", "zswap",
                     "kernel_reclaimable", "gpu", "dma_buffers", "balloon"});
  zero_unless_there(!account.census.zoneinfo.empty(), {sheet_line::kPerCpuFree, "zsmalloc"});
  if (const std::optional<int64_t> rest = account.sheet.unaccounted_bytes()) {
    constexpr auto kHalf = static_cast<int64_t>(kMostCensusBytes / 2);
    all.rows[{AccountList::kUnaccounted}] = {
        static_cast<uint64_t>(std::clamp(*rest, -kHalf, kHalf)), account.sheet_is_whole};
  }
  for (const SlabCache& cache : account.caches) {
    add({AccountList::kCaches, cache.name}, cache.bytes, cache.reclaimable != true);
    // Every kernel has this one, and it is small, so slabtop's first rows lack it.
    if (account.census.slabinfo || cache.name == "kmem_cache") whole({AccountList::kCaches});
  }
  for (const VmallocCaller& caller : account.vmalloc) {
    add({AccountList::kVmalloc, caller.code.first, caller.code.second}, caller.bytes,
        !AllocatesTaskStacks(caller.code));
    whole({AccountList::kVmalloc});
  }
  for (const MemoryOwner& owner : account.owners) {
    if (!owner.bytes) continue;
    const char* source = OwnerSourceName(owner.source);
    add({AccountList::kOwners, owner.code.first, owner.code.second, source}, *owner.bytes,
        OwnerMayLeak(owner));
    whole({.list = AccountList::kOwners, .source = source});
  }
  for (const MemoryZone& zone : account.zones) {
    add({.list = AccountList::kZones, .name = zone.name, .node = zone.node.value_or(0)},
        zone.free_bytes.value_or(0), false);
  }
  for (const auto& [name, bytes] : account.census.cgroups) {
    // Two copies of one cgroup's file are saved in different folders.
    const bool unnamed = name.starts_with('?') && account.census.cgroups.size() == 1;
    if (bytes) add({AccountList::kCgroups, unnamed ? "" : name}, *bytes, false);
    if (name == "/") whole({AccountList::kCgroups});
  }
  return all;
}

void ForEachAccountSnapshot(Capture& capture, const std::function<void(const Snapshot&)>& visit,
                            std::vector<Notice>& notices) {
  if (!capture.has_imported_files()) {
    capture.ForEachSnapshot(visit);
    return;
  }
  TextSorter sorter;
  capture.ForEachImportedFile([&](const InputFile& file) { sorter.Add(file); });
  for (const Snapshot& snapshot : sorter.TakeSnapshots(notices)) {
    if (!snapshot.files.empty()) visit(snapshot);
  }
}

std::optional<Account> ReadLastAccount(Capture& capture, const OwnerRule& owner_rule) {
  std::optional<Snapshot> last;
  std::vector<Notice> notices;
  ForEachAccountSnapshot(
      capture, [&](const Snapshot& snapshot) { last = snapshot; }, notices);
  if (!last) return std::nullopt;
  Account account = MakeAccount(*last, {capture.facts().target.page_size, owner_rule});
  account.notices.insert(account.notices.begin(), notices.begin(), notices.end());
  return account;
}

std::optional<AccountHistory> ReadAccountHistory(Capture& capture, const OwnerRule& owner_rule) {
  const AccountRules rules{capture.facts().target.page_size, owner_rule};
  AccountHistory history;
  SeriesOfRows series;
  uint64_t stride = 1;
  std::optional<Snapshot> latest;
  std::vector<Notice> notices;
  // Each waits for the next, so that the last one is always used, and only once.
  const auto visit = [&](const Snapshot& snapshot) {
    if (latest && (history.snapshots - 1) % stride == 0) {
      series.emplace_back(latest->time_ns, RowsOfAccount(MakeAccount(*latest, rules)));
    }
    if (series.size() == kMostSeriesPoints) {
      for (size_t i = 1; i < series.size() / 2; ++i) series[i] = std::move(series[2 * i]);
      series.resize(series.size() / 2);
      stride *= 2;
    }
    latest = snapshot;
    ++history.snapshots;
  };
  ForEachAccountSnapshot(capture, visit, notices);
  if (!latest) return std::nullopt;

  history.last = MakeAccount(*latest, rules);
  history.last.notices.insert(history.last.notices.begin(), notices.begin(), notices.end());
  if (series.empty()) return history;
  if (latest->time_ns > series.front().first)
    history.span_ns = latest->time_ns - series.front().first;
  series.emplace_back(latest->time_ns, RowsOfAccount(history.last));
  history.growth = FindGrowth(series);
  return history;
}

}  // namespace kmem
