#include "kmem/analysis/census/incident_holders.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "kmem/format/facts.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

struct IncidentHolder {
  const char* reason;
  const char* cause;
  const char* subject;
  uint64_t bytes;
};

// Since Linux 6.1 a report leaves out the zones that the request could not use. Their pages would
// be missing from these sums.
uint64_t SizeOfAllZones(const Incident& incident) {
  using enum LogFigure;
  const auto in_use = [](const LogFigures& figures) {
    return figures.Sum(kFree, kActiveAnon, kInactiveAnon, kActiveFile, kInactiveFile);
  };
  LogFigures zones;
  for (const IncidentZone& zone : incident.zones) {
    if (!zone.bytes.Has(kPresent) || zone.free_blocks.empty()) return 0;
    zones.Add(zone.bytes);
  }
  const uint64_t machine = incident.Bytes(in_use(incident.pages));
  // Huge pages are told after the zones, and before the page cache.
  if (!incident.pages.Has(kPageCache, kFree, kSlabUnreclaimable, kPageTables) ||
      !incident.sheet.Find(sheet_line::kAnon) || in_use(zones) < machine - machine / 20) {
    return 0;
  }
  return zones.Sum(zones.Has(kManaged) ? kManaged : kPresent);
}

}  // namespace

IncidentHolders::IncidentHolders(Incident& incident)
    : incident_(incident),
      whole_(incident.sheet.total_bytes ? *incident.sheet.total_bytes : SizeOfAllZones(incident)) {}

void IncidentHolders::Say(std::string_view reason, std::string message) {
  incident_.reasons.push_back({std::string(reason), std::move(message)});
}

const char* IncidentHolders::SayLargest(uint64_t least_bytes) {
  using enum LogFigure;
  if (whole_ == 0) return "unknown";
  const auto line = [this](const char* name) { return incident_.sheet.Find(name).value_or(0); };
  BalanceSheet sheet = incident_.sheet;
  sheet.total_bytes = whole_;
  const int64_t unaccounted = std::max<int64_t>(sheet.unaccounted_bytes().value_or(0), 0);
  // Page cache that is on no list of files cannot be reclaimed: a process has locked it, or it is
  // ramfs, as an initramfs may be.
  const uint64_t cache = line(sheet_line::kPageCache);
  const uint64_t pinned = std::min(Excess(cache, incident_.Bytes(incident_.pages.Sum(
                                                     kActiveFile, kInactiveFile, kIsolatedFile))),
                                   incident_.Bytes(incident_.pages.Sum(kUnevictable)));
  uint64_t locked = 0;
  for (const IncidentZone& zone : incident_.zones)
    locked = CappedSum(locked, zone.bytes.Sum(kLocked));
  locked = std::min(locked, pinned);

  auto holders = std::to_array<IncidentHolder>({
      {"user_memory", "user_memory", "Processes held", line(sheet_line::kAnon) + locked},
      {"shmem", "shmem", "tmpfs, ramfs and shared memory held",
       line(sheet_line::kShmem) + pinned - locked},
      {"slab", "slab", "Slab caches held",
       line(sheet_line::kSlabUnreclaimable) + line(sheet_line::kSlabReclaimable)},
      {"page_tables", "page_tables", "Page tables took",
       line(sheet_line::kPageTables) + line("secondary_page_tables")},
      {"hugetlb", "hugetlb", "The pool of huge pages held", line(sheet_line::kHugetlb)},
      {"unaccounted", "unaccounted", "Memory that is in none of the report's counters came to",
       static_cast<uint64_t>(unaccounted)},
      {"page_cache", "unknown", "The page cache held", cache - pinned},
      {"kernel_stacks", "unknown", "Threads' kernel stacks took", line(sheet_line::kKernelStacks)},
      {"zsmalloc", "unknown", "Compressed pages of zram or zswap took", line("zsmalloc")},
      {"kernel_reclaimable", "unknown", "Drivers' pools held", line("kernel_reclaimable")},
  });
  std::stable_sort(holders.begin(), holders.end(),
                   [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
  if (holders[0].bytes <= least_bytes) return "unknown";
  const bool dominates = holders[0].bytes >= whole_ / 3;
  if (!dominates) Say("no_main_holder", "Nothing held as much as a third of the memory.");
  for (const IncidentHolder& holder : holders) {
    if (&holder != holders.data() && holder.bytes < whole_ / 5) break;
    const double share = static_cast<double>(holder.bytes) / static_cast<double>(whole_) * 100;
    Say(holder.reason, fmt::format("{} {}, {:.0f}% of {}.", holder.subject,
                                   FormatSize(holder.bytes), share, FormatSize(whole_)));
    if (&holder == holders.data()) SayMoreOf(holder.reason);
  }
  return dominates ? holders[0].cause : "unknown";
}

void IncidentHolders::SayMoreOf(std::string_view holder) {
  using enum LogFigure;
  const LogFigures& pages = incident_.pages;
  if (holder == "user_memory") SayLargestTask();
  if ((holder == "user_memory" || holder == "shmem") && pages.Has(kFreeSwap, kTotalSwap)) {
    Say("swap", pages.Sum(kTotalSwap) == 0
                    ? "There was no swap."
                    : fmt::format("Swap had {} free of {}.", FormatSize(pages.Sum(kFreeSwap)),
                                  FormatSize(pages.Sum(kTotalSwap))));
  }
  if ((holder == "slab" || holder == "unaccounted") && incident_.owner_bytes > whole_ / 10) {
    Say("largest_owner", fmt::format("The kernel's allocation profile gives {} to {}.",
                                     FormatSize(incident_.owner_bytes), incident_.owner));
  }
  if (holder == "slab") {
    const auto largest =
        std::max_element(incident_.caches.begin(), incident_.caches.end(),
                         [](const SlabCache& a, const SlabCache& b) { return a.bytes < b.bytes; });
    // The table has only the caches that cannot be reclaimed, and no large kmallocs.
    const uint64_t slab = incident_.Bytes(pages.Sum(kSlabReclaimable, kSlabUnreclaimable));
    if (largest != incident_.caches.end() && largest->bytes > slab / 10) {
      Say("largest_cache", fmt::format("The largest cache was {}, with {}.", largest->name,
                                       FormatSize(largest->bytes)));
      Say("next_step", "As it grows again, `kmem-archive record -a` and `leaks` find its caller.");
    } else {
      Say("next_step", "As it grows again, `kmem-archive snapshot` shows which cache it is.");
    }
  } else if (holder == "unaccounted") {
    const bool hides_huge_pages =
        incident_.huge_pages.empty() &&
        MajorAndMinorOf(incident_.release) < std::pair<uint64_t, uint64_t>(3, 10);
    Say("not_counted",
        fmt::format("That is pages taken by drivers, vmalloc, socket or pipe buffers{}.",
                    hides_huge_pages ? ", or huge pages" : ""));
    Say("next_step", "As it grows again, `kmem-archive snapshot` tells them apart.");
  } else if (holder == "page_cache") {
    Say("dirty", fmt::format("{} of it was dirty or being written.",
                             FormatSize(incident_.Bytes(pages.Sum(kDirty, kWriteback)))));
  }
}

void IncidentHolders::SayLargestTask() {
  const auto largest =
      std::max_element(incident_.tasks.begin(), incident_.tasks.end(),
                       [](const auto& a, const auto& b) { return a.rss_pages < b.rss_pages; });
  if (largest == incident_.tasks.end()) return;
  const auto namesakes =
      std::count_if(incident_.tasks.begin(), incident_.tasks.end(),
                    [&](const IncidentTask& task) { return task.comm == largest->comm; });
  Say("largest_task",
      fmt::format("The largest task was {} (pid {}), with {} resident{}.", largest->comm,
                  largest->pid, FormatSize(incident_.Bytes(largest->rss_pages)),
                  namesakes > 1 ? fmt::format("; {} had that name", namesakes) : ""));
}

void IncidentHolders::SayCgroupUse() {
  using enum LogFigure;
  const LogFigures& bytes = incident_.cgroup_bytes;
  uint64_t kernel = std::max(bytes.Sum(kKernel), bytes.Sum(kKernelStacks, kPageTables,
                                                           kSlabReclaimable, kSlabUnreclaimable));
  for (const CgroupCharge& charge : incident_.charges) {
    if (charge.name == "kmem") kernel = std::max(kernel, charge.usage_bytes);
  }
  std::string parts;
  const auto add = [&parts](uint64_t size, const char* what) {
    if (size != 0)
      parts += fmt::format("{}{} {}", parts.empty() ? "" : ", ", FormatSize(size), what);
  };
  add(bytes.Sum(kAnon), "of processes' own memory");
  add(bytes.Sum(kShmem), "of tmpfs and shared memory");
  add(Excess(bytes.Sum(kFile), bytes.Sum(kShmem)), "of files");
  add(kernel, "of kernel memory");
  add(bytes.Sum(kSockets), "of socket buffers");
  if (bytes.Has(kAnon) && !parts.empty()) Say("cgroup_use", "It held " + parts + ".");
  SayLargestTask();
}

}  // namespace kmem
