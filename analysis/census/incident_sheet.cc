#include "kmem/analysis/census/incident_sheet.h"

#include <bit>

namespace kmem {
namespace {

constexpr uint64_t kUsualLogPageSize = 4096;
constexpr uint64_t kLargestLogPageSize = 262144;

LogFigures SumOfZones(const Incident& incident) {
  LogFigures sum;
  for (const IncidentZone& zone : incident.zones) sum.Add(zone.bytes);
  return sum;
}

// For a report whose free blocks, which state it, are missing.
std::optional<uint64_t> ImpliedPageSize(const Incident& incident, const LogFigures& zones) {
  const auto is_page_size = [](uint64_t size) {
    return std::has_single_bit(size) && size >= kUsualLogPageSize && size <= kLargestLogPageSize;
  };
  // No limit is the most whole pages that fit in 63 bits.
  for (const CgroupCharge& charge : incident.charges) {
    const uint64_t size = CappedProduct(Excess(uint64_t{1} << 53, charge.limit_kilobytes), 1024);
    if (is_page_size(size)) return size;
  }
  // The machine's counters are in pages and the nodes' in kilobytes, if all nodes are there.
  for (const LogFigures* bytes : {&incident.node_bytes, &zones}) {
    for (const LogFigure figure : {LogFigure::kActiveAnon, LogFigure::kInactiveAnon,
                                   LogFigure::kShmem, LogFigure::kPageTables}) {
      const uint64_t pages = incident.pages.Sum(figure);
      const uint64_t size = pages == 0 ? 0 : bytes->Sum(figure) / pages;
      if (is_page_size(size) && size * pages == bytes->Sum(figure)) return size;
    }
  }
  return std::nullopt;
}

// The report has no AnonPages. The LRU lists hold the page cache, shmem and anonymous memory, and
// "total pagecache" is the first two and the swap cache; so the rest is anonymous, locked or not.
bool AddLruLines(Incident& incident) {
  using enum LogFigure;
  const LogFigures& pages = incident.pages;
  if (!pages.Has(kActiveAnon, kInactiveAnon, kActiveFile, kInactiveFile, kUnevictable, kShmem)) {
    return false;
  }
  const uint64_t anon_lists = pages.Sum(kActiveAnon, kInactiveAnon, kIsolatedAnon);
  const uint64_t file_lists = pages.Sum(kActiveFile, kInactiveFile, kIsolatedFile);
  const uint64_t shmem = pages.Sum(kShmem);
  const uint64_t cached = pages.Has(kPageCache)
                              ? Excess(pages.Sum(kPageCache), pages.Sum(kShmem, kSwapCache))
                              : file_lists;
  const uint64_t lists = CappedSum(CappedSum(anon_lists, file_lists), pages.Sum(kUnevictable));
  incident.sheet.Add(sheet_line::kAnon, incident.Bytes(Excess(lists, CappedSum(cached, shmem))));
  incident.sheet.Add(sheet_line::kShmem, incident.Bytes(shmem));
  incident.sheet.Add(sheet_line::kPageCache, incident.Bytes(cached));
  return true;
}

}  // namespace

void DrawIncidentSheet(Incident& incident) {
  using enum LogFigure;
  const LogFigures zones = SumOfZones(incident);
  if (!incident.page_size) incident.page_size = ImpliedPageSize(incident, zones);
  if (!incident.page_size && (!incident.pages.empty() || !incident.tasks.empty() ||
                              incident.kind == IncidentKind::kAllocationFailure)) {
    incident.page_size = kUsualLogPageSize;
    incident.page_size_assumed = !incident.pages.empty() || !incident.tasks.empty();
  }
  if (incident.order >= 0 && incident.order < 32 && !incident.pages.empty()) {
    incident.requested_bytes = incident.Bytes(uint64_t{1} << *incident.order);
  }

  BalanceSheet& sheet = incident.sheet;
  const LogFigures& pages = incident.pages;
  const auto add = [&](const char* line, LogFigure figure) {
    if (pages.Has(figure)) sheet.Add(line, incident.Bytes(pages.Sum(figure)));
  };
  add(sheet_line::kFree, kFree);
  add(sheet_line::kPerCpuFree, kFreePerCpu);
  const bool has_lists = AddLruLines(incident);
  add(sheet_line::kSlabReclaimable, kSlabReclaimable);
  add(sheet_line::kSlabUnreclaimable, kSlabUnreclaimable);
  add(sheet_line::kPageTables, kPageTables);
  add("secondary_page_tables", kSecondaryPageTables);
  add("kernel_reclaimable", kMiscReclaimable);
  // Linux 5.9 moved the stacks from the zones' lines to the nodes'.
  const LogFigures& stacks = incident.node_bytes.Has(kKernelStacks) ? incident.node_bytes : zones;
  if (stacks.Has(kKernelStacks)) {
    sheet.Add(sheet_line::kKernelStacks, stacks.Sum(kKernelStacks, kShadowStacks));
  }
  if (zones.Has(kCompressed)) sheet.Add("zsmalloc", zones.Sum(kCompressed));
  for (const IncidentHugePages& pool : incident.huge_pages) {
    sheet.Add(sheet_line::kHugetlb, CappedProduct(pool.pages, pool.page_bytes));
  }

  // With a counter missing, its memory would pass for unaccounted.
  if (has_lists && pages.Has(kFree, kSlabReclaimable, kSlabUnreclaimable, kPageTables) &&
      pages.Has(kRam, kReserved) && pages.Sum(kRam) > pages.Sum(kReserved)) {
    sheet.total_bytes = incident.Bytes(pages.Sum(kRam) - pages.Sum(kReserved));
  }
}

std::vector<MemoryZone> ZonesOfIncident(const Incident& incident) {
  std::vector<MemoryZone> zones;
  for (const IncidentZone& zone : incident.zones) {
    std::optional<uint64_t> free_bytes = zone.bytes[LogFigure::kFree];
    for (size_t order = 0; order < zone.free_blocks.size() && !zone.bytes.Has(LogFigure::kFree);
         ++order) {
      const uint64_t pages = CappedProduct(zone.free_blocks[order], uint64_t{1} << order);
      free_bytes = CappedSum(free_bytes.value_or(0), incident.Bytes(pages));
    }
    zones.push_back({zone.node, zone.name, free_bytes, zone.free_blocks,
                     zone.bytes[LogFigure::kMin], zone.bytes[LogFigure::kLow],
                     zone.bytes[LogFigure::kHigh], zone.bytes[LogFigure::kManaged]});
  }
  return zones;
}

}  // namespace kmem
