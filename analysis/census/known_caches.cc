#include "kmem/analysis/census/known_caches.h"

#include <algorithm>
#include <map>

#include "kmem/analysis/census/census.h"
#include "kmem/analysis/census/proc_files.h"

namespace kmem {
namespace {

// SLUB counts every object of a CPU's own slabs as active: its current slab, and a list that is
// sized to hold twice this many objects (set_cpu_partial in mm/slub.c). Sheaves hold fewer.
uint64_t ObjectsThatOneCpuHides(const SlabRow& row) {
  uint64_t partial = 120;
  if (row.object_bytes >= 256) partial = 52;
  if (row.object_bytes >= 1024) partial = 24;
  return 2 * (partial + std::min<uint64_t>(row.objects_per_slab, UINT32_MAX));
}

Census CensusOfCaches(const std::string* slabinfo, const std::string* aliases) {
  Snapshot snapshot;
  if (slabinfo != nullptr) snapshot.files.emplace_back("slabinfo", *slabinfo);
  if (aliases != nullptr) snapshot.files.emplace_back("slab_aliases", *aliases);
  Census census = ReadCensus(snapshot);
  if (!census.slabinfo) census.slabinfo.emplace();
  return census;
}

}  // namespace

std::vector<KnownCache> ReadKnownCaches(Capture& capture) {
  const ProcFilePair slabinfo = FindProcFile(capture, "slabinfo");
  const ProcFilePair aliases = FindProcFile(capture, "slab_aliases");
  const uint64_t cpus = std::max<size_t>(capture.facts().target.cpus.size(), 1);

  std::map<std::string, KnownCache> caches;
  for (const bool at_end : {false, true}) {
    const Census census = at_end ? CensusOfCaches(slabinfo.end, aliases.end)
                                 : CensusOfCaches(slabinfo.start, aliases.start);
    for (const SlabRow& row : *census.slabinfo) {
      KnownCache& cache = caches[row.name];
      cache.object_bytes = row.object_bytes;
      cache.growth_error = cpus * ObjectsThatOneCpuHides(row);
      if (!slabinfo.both()) continue;
      const uint64_t before = static_cast<uint64_t>(cache.growth.value_or(0));
      cache.growth = static_cast<int64_t>(at_end ? before + row.objects : before - row.objects);
    }
    for (const auto& [name, others] : census.slab_aliases) {
      std::vector<std::string>& known = caches[name].aliases;
      for (const std::string& other : others) {
        if (std::find(known.begin(), known.end(), other) == known.end()) known.push_back(other);
      }
    }
  }
  std::vector<KnownCache> list;
  list.reserve(caches.size());
  for (auto& [name, cache] : caches) list.emplace_back(std::move(cache)).name = name;
  return list;
}

}  // namespace kmem
