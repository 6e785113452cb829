// A cgroup's memory.stat, from mm/memcontrol.c: "NAME BYTES". Only version 2 has the kernel's part.
#include <array>

#include "kmem/analysis/census/balance.h"
#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// Those that /proc/vmstat and zoneinfo do not have.
constexpr auto kMemoryStatNames = std::to_array<std::string_view>(
    {"anon", "file", "kernel", "kernel_stack", "pagetables", "sec_pagetables", "percpu", "sock",
     "vmalloc", "shmem", "slab", "slab_reclaimable", "slab_unreclaimable", "cache", "rss",
     "rss_huge", "mapped_file", "total_cache", "total_rss"});

}  // namespace

LineFit FitMemoryStat(std::string_view line) {
  const std::string_view name = TakeWord(line);
  if (!ParseDecimal(Trim(line))) return {};
  return IsListed(name, kMemoryStatNames) ? LineFit{LineFit::kRow, name} : LineFit{LineFit::kNoise};
}

uint64_t ReadMemoryStat(KindText text, Census& census) {
  std::map<std::string_view, uint64_t> counters;
  uint64_t unread = 0;
  LineReader lines(text.text);
  while (std::optional<std::string_view> line = lines.Next()) {
    const std::string_view name = TakeWord(*line);
    const std::optional<uint64_t> bytes = ParseDecimal(Trim(*line));
    if (bytes) counters.emplace(name, *bytes);
    if (!bytes) ++unread;
  }

  // The total came in 5.18. Sockets are charged apart from it, and so are left out here too.
  std::optional<uint64_t>& kernel = census.cgroups[std::string(text.label)];
  if (counters.contains("kernel")) {
    kernel = counters["kernel"];
  } else if (counters.contains("memory.kmem.usage_in_bytes")) {  // Our snapshots add this.
    kernel = counters["memory.kmem.usage_in_bytes"];
  } else if (counters.contains("slab") || counters.contains("slab_unreclaimable")) {
    kernel = counters.contains("slab")
                 ? counters["slab"]
                 : CappedSum(counters["slab_reclaimable"], counters["slab_unreclaimable"]);
    for (const char* name : {"kernel_stack", "pagetables", "percpu", "vmalloc"}) {
      kernel = CappedSum(*kernel, counters[name]);
    }
  }
  return unread;
}

}  // namespace kmem
