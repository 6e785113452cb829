#include "kmem/analysis/views/account_findings.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr uint64_t kFindingMiB = uint64_t{1} << 20;
constexpr const char* kThenLeaks = " while it grows, and then `kmem-report leaks`";

std::string RecordAdvice(std::string_view options) {
  return fmt::format("run `kmem-archive record -a -g {}{}-d 60`{}", options,
                     options.empty() ? "" : " ", kThenLeaks);
}

std::string CacheAdvice(const Account& account, const SlabCache& cache) {
  // Few kernels' events name the cache, but all give its size, which slabtop rounds.
  const bool exact = account.census.slabinfo && cache.object_bytes;
  const std::string filter =
      exact ? fmt::format(" --filter 'bytes_alloc == {}'", *cache.object_bytes) : "";
  return (cache.aliases.empty() ? "" : "it is merged with other caches; ") +
         ("to find the caller, " + RecordAdvice("--slab" + filter));
}

// What to do about a line of the kernel's own memory.
std::string LineAdvice(const Account& account, std::string_view line) {
  if (line == sheet_line::kVmalloc) {
    const auto largest =
        std::find_if(account.vmalloc.begin(), account.vmalloc.end(),
                     [](const auto& each) { return !AllocatesTaskStacks(each.code); });
    if (largest == account.vmalloc.end()) return "/proc/vmallocinfo names its callers";
    return fmt::format("{} has {} of it; for the stacks, {}",
                       CodeLabel(largest->code.first, largest->code.second),
                       FormatSize(largest->bytes), RecordAdvice(""));
  }
  if (line == sheet_line::kPerCpu) return "to find the caller, " + RecordAdvice("");
  if (line.starts_with(sheet_line::kSlab)) {
    return account.caches.empty()
               ? "add /proc/slabinfo, or run `kmem-archive snapshot`, to see the caches"
               : "to find the callers, " + RecordAdvice("--slab");
  }
  std::string known;
  const uint64_t sockets =
      CappedProduct(account.census.socket_pages.value_or(0), account.page_size);
  uint64_t buffers = 0;
  for (const DmaExporter& each : account.census.dma_buffers)
    buffers = CappedSum(buffers, each.bytes);
  constexpr uint64_t kWorthSaying = 8 * kFindingMiB;
  if (sockets >= kWorthSaying) known += fmt::format("sockets hold {}; ", FormatSize(sockets));
  if (buffers >= kWorthSaying) known += fmt::format("DMA buffers hold {}; ", FormatSize(buffers));
  return known + "to find who takes pages, " + RecordAdvice("--page");
}

class FindingMaker {
 public:
  explicit FindingMaker(const Account& account)
      : account_(account), total_(account.sheet.total_bytes.value_or(0)) {}

  std::vector<Finding> Make() {
    Leaks();
    Shortage();
    Pages();
    Slab();
    OtherKernelLines();
    UserLines();
    Cgroups();
    Zones();
    return std::move(findings_);
  }

 private:
  uint64_t Line(std::string_view name) const { return account_.sheet.Find(name).value_or(0); }

  // Small machines spend a larger share on the kernel, so a share alone would be a false alarm.
  bool StandsOut(uint64_t bytes, uint64_t percent) const {
    return total_ != 0 && bytes >= total_ / 100 * percent && bytes >= 32 * kFindingMiB;
  }

  std::string Amount(uint64_t bytes) const {
    if (total_ == 0) return FormatSize(bytes);
    return fmt::format("{} ({:.0f}% of memory)", FormatSize(bytes),
                       static_cast<double>(bytes) / static_cast<double>(total_) * 100);
  }

  void Add(const char* kind, std::string message) {
    findings_.push_back({kind, std::move(message)});
  }

  void Leaks() {
    const MemoryOwner* largest = nullptr;
    uint64_t bytes = 0;
    uint64_t objects = 0;
    for (const MemoryOwner& owner : account_.owners) {
      if (owner.source != OwnerSource::kKmemleak) continue;
      if (largest == nullptr) largest = &owner;
      bytes = CappedSum(bytes, owner.bytes.value_or(0));
      objects += owner.objects.value_or(0);
    }
    if (largest == nullptr) return;
    Add("unreferenced",
        fmt::format("kmemleak found nothing that points to {} {} of {}, most of it from {}; "
                    "`kmem-report callgraph` shows the stacks",
                    objects, objects == 1 ? "object" : "objects", FormatSize(bytes),
                    CodeLabel(largest->code.first, largest->code.second)));
  }

  void Shortage() {
    const std::optional<uint64_t> available = account_.Counter("MemAvailable");
    if (!available || *available >= total_ / 100 * 3 || !account_.sheet_is_whole) return;
    const auto& lines = account_.sheet.lines;
    BalanceLine largest = *std::max_element(
        lines.begin(), lines.end(), [](const auto& a, const auto& b) { return a.bytes < b.bytes; });
    if (const int64_t rest = account_.sheet.unaccounted_bytes().value_or(0);
        rest > static_cast<int64_t>(largest.bytes)) {
      largest = {"unaccounted", static_cast<uint64_t>(rest)};
    }
    Add("low_memory", fmt::format("only {} is available, and the largest line is {} with {}; {}",
                                  FormatSize(*available), largest.name, Amount(largest.bytes),
                                  largest.name == sheet_line::kAnon
                                      ? "`ps -eo rss,comm --sort=-rss` lists the processes"
                                      : "`dmesg | kmem-report oom -` explains any kills"));
  }

  void Pages() {
    const int64_t rest = account_.sheet.unaccounted_bytes().value_or(0);
    if (account_.sheet_is_whole && rest > 0 && StandsOut(static_cast<uint64_t>(rest), 15)) {
      Add("unaccounted",
          fmt::format(
              "{} is in no counter, as are the pages of drivers, sockets, ZFS and a virtual "
              "machine's balloon; {}{}",
              Amount(static_cast<uint64_t>(rest)),
              account_.sheet.Find(sheet_line::kDriverPages)
                  ? ""
                  : "`kmem-archive snapshot` as root tells more; ",
              LineAdvice(account_, "")));
    }
    if (StandsOut(Line(sheet_line::kDriverPages), 10)) {
      Add("driver_pages",
          fmt::format("{} was taken straight from the page allocator; {}",
                      Amount(Line(sheet_line::kDriverPages)), LineAdvice(account_, "")));
    }
  }

  void Slab() {
    uint64_t listed = 0;
    for (const SlabCache& cache : account_.caches) listed = CappedSum(listed, cache.bytes);
    const size_t before = findings_.size();
    for (const SlabCache& cache : account_.caches) {
      const uint64_t least = (cache.reclaimable ? 128 : 1024) * kFindingMiB;
      const bool large = total_ != 0 ? StandsOut(cache.bytes, 5)
                                     : cache.bytes > listed / 2 && cache.bytes >= least;
      if (!large || cache.reclaimable == true) continue;
      Add("large_cache",
          fmt::format("the cache {} holds {} in {} objects; {}", cache.name, Amount(cache.bytes),
                      cache.objects.value_or(0), CacheAdvice(account_, cache)));
    }
    const bool apart = !account_.sheet.Find(sheet_line::kSlab);
    const uint64_t slab = Line(apart ? sheet_line::kSlabUnreclaimable : sheet_line::kSlab);
    if (findings_.size() == before && StandsOut(slab, apart ? 20 : 40)) {
      Add("large_slab", fmt::format("slab {}holds {}; {}", apart ? "that cannot be reclaimed " : "",
                                    Amount(slab), LineAdvice(account_, sheet_line::kSlab)));
    }
    if (StandsOut(Line(sheet_line::kSlabReclaimable), 40)) {
      Add("reclaimable_slab",
          fmt::format(
              "{} is slab that the kernel should give back when it needs to, such as dentries "
              "and inodes; it is a leak only if it stays after `echo 2 > "
              "/proc/sys/vm/drop_caches`",
              Amount(Line(sheet_line::kSlabReclaimable))));
    }
  }

  void OtherKernelLines() {
    uint64_t vmalloc = Line(sheet_line::kVmalloc);
    for (const VmallocCaller& caller : account_.vmalloc) {
      // The boot's hash tables grow with the machine.
      if (total_ == 0 && caller.code.first != "alloc_large_system_hash" &&
          !AllocatesTaskStacks(caller.code)) {
        vmalloc = std::max(vmalloc, caller.bytes);
      }
    }
    if (total_ != 0 ? StandsOut(vmalloc, 10) : vmalloc >= 1024 * kFindingMiB) {
      Add("large_vmalloc", fmt::format("vmalloc holds {}; {}", Amount(vmalloc),
                                       LineAdvice(account_, sheet_line::kVmalloc)));
    }
    if (StandsOut(Line(sheet_line::kPerCpu), 8)) {
      Add("large_percpu", fmt::format("per-CPU memory holds {}, often for cgroups or BPF maps; {}",
                                      Amount(Line(sheet_line::kPerCpu)),
                                      LineAdvice(account_, sheet_line::kPerCpu)));
    }
  }

  void UserLines() {
    if (StandsOut(Line(sheet_line::kPageTables), 10)) {
      Add("large_page_tables",
          fmt::format("page tables hold {}, as when many processes map one large area; `grep VmPTE "
                      "/proc/*/status` shows whose they are",
                      Amount(Line(sheet_line::kPageTables))));
    }
    if (StandsOut(Line(sheet_line::kKernelStacks), 8)) {
      Add("many_threads",
          fmt::format("the stacks of threads hold {}; `ps -eo nlwp,comm --sort=-nlwp` "
                      "shows whose they are",
                      Amount(Line(sheet_line::kKernelStacks))));
    }
    if (StandsOut(Line(sheet_line::kShmem), 30)) {
      Add("large_shmem",
          fmt::format("tmpfs files and shared memory hold {}, which counts as cache but cannot be "
                      "dropped; `df -t tmpfs` and `ipcs -m` show them",
                      Amount(Line(sheet_line::kShmem))));
    }
    const auto counter = [this](const char* name) { return account_.Counter(name).value_or(0); };
    const uint64_t idle = CappedProduct(
        Excess(counter("HugePages_Free"), counter("HugePages_Rsvd")), counter("Hugepagesize"));
    if (StandsOut(idle, 20)) {
      Add("unused_hugetlb", fmt::format("{} is set aside as huge pages that nothing uses; `sysctl "
                                        "vm.nr_hugepages` sets their number",
                                        Amount(idle)));
    }
  }

  void Cgroups() {
    // A few hundred are usual where services come and go.
    constexpr uint64_t kManyDying = 1000;
    if (account_.dying_cgroups.value_or(0) < kManyDying) return;
    Add("dying_cgroups",
        fmt::format("{} cgroups were removed but are kept by memory that is still charged to them, "
                    "and each takes slab and per-CPU memory; `echo 3 > /proc/sys/vm/drop_caches` "
                    "frees those that only caches keep",
                    account_.dying_cgroups.value_or(0)));
  }

  void Zones() {
    // The kernel works hard only for orders up to 3, so only their lack is a danger.
    constexpr size_t kCostlyOrder = 3;
    for (const MemoryZone& zone : account_.zones) {
      const auto& blocks = zone.free_blocks;
      const uint64_t least =
          std::max(128 * kFindingMiB, CappedProduct(zone.high_bytes.value_or(0), 4));
      if (blocks.size() <= kCostlyOrder || zone.free_bytes.value_or(0) < least ||
          std::any_of(blocks.begin() + kCostlyOrder, blocks.end(),
                      [](uint64_t n) { return n != 0; })) {
        continue;
      }
      Add("fragmented",
          fmt::format("node {}'s zone {} has {} free, but no block of order 3 or more; "
                      "`echo 1 > /proc/sys/vm/compact_memory` shows whether that lasts",
                      zone.node.value_or(0), zone.name, FormatSize(zone.free_bytes.value_or(0))));
    }
  }

  const Account& account_;
  uint64_t total_;
  std::vector<Finding> findings_;
};

// What grew, and what to do about it.
std::pair<std::string, std::string> DescribeGrowth(const AccountRowName& row,
                                                   const Account& account) {
  const std::string code = CodeLabel(row.name, row.module);
  switch (row.list) {
    case AccountList::kCaches: {
      const auto cache = std::find_if(account.caches.begin(), account.caches.end(),
                                      [&](const SlabCache& each) { return each.name == row.name; });
      return {"the cache " + row.name,
              CacheAdvice(account, cache != account.caches.end() ? *cache : SlabCache{})};
    }
    case AccountList::kVmalloc:
      if (row.name.starts_with("pcpu_") && row.module.empty()) {
        return {"the per-CPU allocator's own bookkeeping (vmalloc by " + code + ")",
                LineAdvice(account, sheet_line::kPerCpu)};
      }
      return {"vmalloc by " + code, "for its stacks, " + RecordAdvice("")};
    case AccountList::kOwners:
      return {"what " + code + " allocated", "`kmem-report callgraph` shows its stacks"};
    case AccountList::kUnaccounted:
      return {"memory that is in no counter", LineAdvice(account, "")};
    default:
      return {row.name, LineAdvice(account, row.name)};
  }
}

}  // namespace

std::string CodeLabel(std::string_view function, std::string_view module) {
  const std::string name(function.empty() ? "unknown" : function);
  return module.empty() ? name : fmt::format("{} [{}]", name, module);
}

std::vector<Finding> FindingsOfAccount(const Account& account) {
  return FindingMaker(account).Make();
}

std::vector<Finding> FindingsOfGrowth(std::span<const AccountGrowth> growth,
                                      const Account& account) {
  const uint64_t total = account.sheet.total_bytes.value_or(0);
  const auto change = [](const AccountGrowth& each) {
    return static_cast<uint64_t>(each.bytes_last - each.bytes_first);
  };
  const auto stands_out = [&](const AccountGrowth& each) {
    // Counters that lag and pages in flight make what is unaccounted wander.
    const bool wanders = each.row.list == AccountList::kUnaccounted;
    const uint64_t least = each.steady == true && !wanders
                               ? std::max(2 * kFindingMiB, total / 2000)
                               : std::max(16 * kFindingMiB, total / 100);
    return each.may_leak && change(each) >= least;
  };
  const auto explained = [&](const AccountGrowth& line, AccountList by) {
    return std::any_of(growth.begin(), growth.end(), [&](const AccountGrowth& each) {
      return each.row.list == by && stands_out(each) && change(each) >= change(line) / 2;
    });
  };
  constexpr size_t kMostGrowthFindings = 8;
  std::vector<Finding> findings;
  for (const AccountGrowth& each : growth) {
    if (!stands_out(each) || findings.size() == kMostGrowthFindings) continue;
    if (each.row.list == AccountList::kLines &&
        ((each.row.name.starts_with(sheet_line::kSlab) && explained(each, AccountList::kCaches)) ||
         (each.row.name == sheet_line::kVmalloc && explained(each, AccountList::kVmalloc)))) {
      continue;
    }
    const auto [what, advice] = DescribeGrowth(each.row, account);
    std::string how = "by " + FormatSize(change(each));
    if (const double rate = each.bytes_per_hour.value_or(0); each.steady == true && rate > 0) {
      const auto bytes =
          static_cast<uint64_t>(std::min(rate, static_cast<double>(kMostCensusBytes)));
      how = fmt::format("steadily, {} at {} an hour", how, FormatSize(bytes));
    }
    findings.push_back({each.steady == true ? "growing" : "grew",
                        fmt::format("{} grew {}; {}", what, how, advice)});
  }
  return findings;
}

void AddFindingTables(Report& report, const std::string& path, std::span<const Finding> findings,
                      const std::string& none) {
  Table for_programs{.path = path, .columns = {{"kind", ""}, {"message", ""}}};
  Table for_people{.title = findings.empty() ? none : "What stands out"};
  for (const Finding& finding : findings) {
    for_programs.rows.push_back({finding.kind, finding.message});
    for_people.AddField({"", "*"}, finding.message);
  }
  report.tables.push_back(std::move(for_programs));
  report.tables.push_back(std::move(for_people));
}

}  // namespace kmem
