#include "kmem/analysis/views/snapshot_growth.h"

#include <algorithm>
#include <array>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/query/rollup.h"
#include "kmem/analysis/views/trust.h"
#include "kmem/format/text.h"
#include "kmem/reader/late_snapshots.h"

namespace kmem {
namespace {

struct UsageChange {
  std::string name;
  int64_t count = 0;
  int64_t bytes = 0;
  uint64_t bytes_end = 0;
};

ProcUsage UsageNamed(const ProcUsageByName& all, const std::string& name) {
  const auto found = all.find(name);
  return found != all.end() ? found->second : ProcUsage{};
}

// Every name of either side, the largest growth first.
std::vector<UsageChange> UsageChanges(const ProcUsageByName& start, ProcUsageByName end) {
  for (const auto& entry : start) end.try_emplace(entry.first);
  std::vector<UsageChange> changes;
  for (const auto& [name, after] : end) {
    const ProcUsage before = UsageNamed(start, name);
    changes.push_back({name, SignedChange(before.count, after.count),
                       SignedChange(before.bytes, after.bytes), after.bytes});
  }
  SortLargestFirst(changes, [](const UsageChange& change) { return change.bytes; });
  return changes;
}

void FillUsageChanges(Table& table, const std::vector<UsageChange>& changes, Column count,
                      Column name) {
  table.columns = {{"bytes_change", "Change", Unit::kBytes},
                   std::move(count),
                   {"bytes_end", "At end", Unit::kBytes},
                   std::move(name)};
  for (const UsageChange& change : changes) {
    if (change.bytes == 0 && change.count == 0) continue;
    table.rows.push_back({change.bytes, change.count, change.bytes_end, change.name});
  }
  if (table.rows.empty()) table.title.clear();
}

ProcUsageByName UntracedCounters(std::string_view meminfo) {
  constexpr std::array<const char*, 4> kCounters = {"VmallocUsed", "Percpu", "KernelStack",
                                                    "Hugetlb"};
  const std::map<std::string, uint64_t> all = ParseMeminfo(meminfo);
  ProcUsageByName counters;
  for (const char* name : kCounters) {
    if (const auto found = all.find(name); found != all.end()) counters[name].bytes = found->second;
  }
  const auto total = all.find("CmaTotal");
  const auto free = all.find("CmaFree");
  if (total != all.end() && free != all.end() && free->second <= total->second) {
    counters["CmaUsed"].bytes = total->second - free->second;
  }
  return counters;
}

// The counter of meminfo that rises when this function takes pages, if there is one.
const char* CounterFedBy(const Site& site) {
  constexpr auto kFeeders = std::to_array<std::pair<const char*, const char*>>({
      {"pcpu_*", "Percpu"},
      {"alloc_thread_stack_node", "KernelStack"},
      {"dup_task_struct", "KernelStack"},
      {"cma_*alloc*", "CmaUsed"},
      {"*alloc_buddy_huge*", "Hugetlb"},
      {"*alloc_fresh_huge*", "Hugetlb"},
  });
  for (const auto& [pattern, counter] : kFeeders) {
    if (GlobMatch(pattern, BareFunctionName(site.location.symbol))) return counter;
  }
  return nullptr;
}

// Takes from each growth what the events show, and drops it if nothing is left.
void LeaveOutTraced(std::vector<UsageChange>& changes, const ProcUsageByName& traced) {
  std::vector<UsageChange> left;
  for (UsageChange& change : changes) {
    const uint64_t shown = UsageNamed(traced, change.name).bytes;
    if (change.bytes > 0 && shown >= static_cast<uint64_t>(change.bytes)) continue;
    if (change.bytes > 0) change.bytes -= static_cast<int64_t>(shown);
    left.push_back(std::move(change));
  }
  SortLargestFirst(left, [](const UsageChange& change) { return change.bytes; });
  changes = std::move(left);
}

Table UntracedCountersTable(const ProcFilePair& meminfo, const ProcUsageByName& traced) {
  Table table{.path = "untraced.meminfo",
              .columns = {{"bytes_change", "Change", Unit::kBytes},
                          {"bytes_end", "At end", Unit::kBytes},
                          {"counter", "Counter"}}};
  if (!meminfo.both()) return table;
  std::vector<UsageChange> changes =
      UsageChanges(UntracedCounters(*meminfo.start), UntracedCounters(*meminfo.end));
  LeaveOutTraced(changes, traced);
  for (const UsageChange& change : changes) {
    table.rows.push_back({change.bytes, change.bytes_end, change.name});
  }
  table.title = "Growth that events do not show: meminfo";
  return table;
}

}  // namespace

ProcFilePair SnapshotGrowth::Copies(std::string_view name) const {
  return late_ ? ProcFilePair() : FindProcFile(capture_, name);
}

SnapshotGrowth::SnapshotGrowth(Replay& replay, const Ledger& ledger)
    : capture_(replay.capture()), late_(LateSnapshots(capture_)) {
  if (const ProcFilePair slabinfo = Copies("slabinfo"); slabinfo.both()) {
    slab_start_ = ParseSlabinfo(*slabinfo.start);
    slab_end_ = ParseSlabinfo(*slabinfo.end);
  }
  const Catalog& catalog = replay.catalog();
  for (const KnownCache& cache : catalog.caches().all()) {
    slab_errors_[ComparableCacheName(cache.name)] += cache.growth_error;
  }
  bool has_areas = false;
  for (const EntryId id : ledger.ids()) has_areas |= ledger.origin(id).kind == Kind::kVmalloc;
  uint64_t percpu_bytes = 0;
  for (const EntryId id : ledger.ids()) {
    if (ledger.key(id).mark == EntryKey::kCarried) continue;  // From before the snapshots.
    const Origin& origin = ledger.origin(id);
    const Amounts amounts = ledger.amounts(id);
    if (amounts.outstanding == 0 || origin.for_slab) continue;
    if (has_areas && origin.for_vmalloc != StackId::kNone) continue;
    if (origin.kind == Kind::kPercpu) {
      percpu_bytes += amounts.bytes_outstanding;
      continue;
    }
    if (origin.kind == Kind::kSlab) {
      ProcUsage& usage = outstanding_[ComparableCacheName(origin.cache.value_or(""))];
      usage = {usage.count + amounts.outstanding, usage.bytes + amounts.bytes_outstanding};
      continue;
    }
    const bool is_area = origin.kind == Kind::kVmalloc;
    const char* counter = is_area ? nullptr : CounterFedBy(catalog.site(origin.site));
    std::vector<std::string> callers;
    for (const SiteId frame :
         is_area ? std::span(&origin.site, 1) : catalog.stack(origin.for_vmalloc)) {
      const Site& site = catalog.site(frame);
      const std::string module = site.Module() ? " [" + std::string(*site.Module()) + "]" : "";
      callers.push_back(std::string(site.location.symbol) + module);
      const char* fed = CounterFedBy(site);
      if (fed != nullptr && fed == std::string_view("KernelStack")) counter = fed;
    }
    if (counter != nullptr) traced_counters_[counter].bytes += amounts.bytes_outstanding;
    if (callers.empty()) continue;
    traced_counters_["VmallocUsed"].bytes += amounts.bytes_outstanding;
    traced_vmalloc_[callers] += amounts.bytes_outstanding;
  }
  // The objects lie in those pages.
  uint64_t& percpu = traced_counters_["Percpu"].bytes;
  percpu = std::max(percpu, percpu_bytes);
}

std::optional<int64_t> SnapshotGrowth::ObjectsChange(const std::string& cache) const {
  const std::string name = ComparableCacheName(cache);
  if (!slab_start_.contains(name) && !slab_end_.contains(name)) return std::nullopt;
  return SignedChange(UsageNamed(slab_start_, name).count, UsageNamed(slab_end_, name).count);
}

Table SnapshotGrowth::SlabinfoTable(size_t text_rows) const {
  Table table{.path = "slabinfo",
              .columns = {{"bytes_change", "Change", Unit::kBytes},
                          {"objects_change", "In objects"},
                          {"objects_error", "Give or take"},
                          {"bytes_outstanding", "Outstanding", Unit::kBytes},
                          {"objects_outstanding", "In objects"},
                          {"cache", "Cache"}},
              .text_rows = text_rows};
  for (const UsageChange& change : UsageChanges(slab_start_, slab_end_)) {
    const ProcUsage traced = UsageNamed(outstanding_, change.name);
    if (change.count == 0 && traced.count == 0) continue;
    const auto error = slab_errors_.find(change.name);
    table.rows.push_back({change.bytes, change.count,
                          error != slab_errors_.end() ? error->second : Value(), traced.bytes,
                          traced.count, change.name});
  }
  if (slab_start_.empty() && slab_end_.empty()) return table;
  // What slabinfo does not name, so that the rows add up.
  for (const auto& [name, traced] : outstanding_) {
    if (slab_start_.contains(name) || slab_end_.contains(name)) continue;
    table.rows.push_back({Value(), Value(), Value(), traced.bytes, traced.count,
                          name.empty() ? Value() : Value(name)});
  }
  table.title = "The change in slabinfo, beside what is outstanding";
  table.note =
      "slabinfo covers the whole machine and recording, counts older objects that were freed, and "
      "takes the slabs that each CPU holds for full.";
  if (const ProcUsage unnamed = UsageNamed(outstanding_, ""); unnamed.count != 0) {
    table.note += " Another " + FormatSize(unnamed.bytes) +
                  " is outstanding in caches that the events do not name.";
  }
  return table;
}

void SnapshotGrowth::AddUntraced(Report& report, size_t text_rows) const {
  const ProcFilePair meminfo = Copies("meminfo");
  report.tables.push_back(UntracedCountersTable(meminfo, traced_counters_));

  const ProcFilePair areas = Copies("vmallocinfo");
  const std::optional<uint64_t> page_size = capture_.facts().target.page_size;
  std::vector<UsageChange> changes;
  if (areas.both() && page_size) {
    changes = UsageChanges(ParseVmallocinfo(*areas.start, *page_size),
                           ParseVmallocinfo(*areas.end, *page_size));
  }
  ProcUsageByName traced;
  for (const UsageChange& change : changes) traced[change.name];
  for (const auto& [callers, bytes] : traced_vmalloc_) {
    const auto named = std::find_if(callers.begin(), callers.end(),
                                    [&](const std::string& name) { return traced.contains(name); });
    if (named != callers.end()) traced[*named].bytes += bytes;
  }
  LeaveOutTraced(changes, traced);
  Table vmalloc{.path = "untraced.vmalloc",
                .title = "Growth that events do not show: vmalloc by caller",
                .text_rows = text_rows};
  FillUsageChanges(vmalloc, changes, {"areas_change", "Areas"}, {"caller", "Caller"});
  report.tables.push_back(std::move(vmalloc));

  changes.clear();
  if (const ProcFilePair tags = Copies("allocinfo"); tags.both()) {
    changes = UsageChanges(ParseAllocinfo(*tags.start), ParseAllocinfo(*tags.end));
  }
  Table allocinfo{.path = "allocinfo", .title = "The change in allocinfo", .text_rows = text_rows};
  FillUsageChanges(allocinfo, changes, {"calls_change", "Calls"}, {"tag", "Tag"});
  report.tables.push_back(std::move(allocinfo));

  // Any other capture that is late says so itself.
  if (late_ && capture_.facts().recording.segment) report.notices.push_back(*late_);
  std::string missing;
  for (const char* name : {"slabinfo", "meminfo", "vmallocinfo"}) {
    if (!FindProcFile(capture_, name).both()) missing.append(missing.empty() ? "" : ", ") += name;
  }
  if (!missing.empty() && !IsKmemleakReport(capture_)) {
    report.notices.push_back({"no_snapshots", "the capture lacks a start or an end copy of " +
                                                  missing + ", so growth there is unknown"});
  }
}

}  // namespace kmem
