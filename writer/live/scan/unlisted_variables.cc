#include "kmem/writer/live/scan/unlisted_variables.h"

#include <algorithm>
#include <set>

#include "kmem/writer/live/kernel/target_facts.h"

namespace kmem {
namespace {

class VariableFinder {
 public:
  VariableFinder(KernelMemory& memory, const ScanLayouts& layouts, const PageLayout& pages)
      : memory_(memory),
        layouts_(layouts),
        pages_(pages),
        cache_at_(layouts.Offset(layouts.Has("slab") ? "slab" : "page", "slab_cache")),
        cpu_slab_at_(layouts.Offset("kmem_cache", "cpu_slab")) {}

  // False if the page layout is not the kernel's.
  bool Learn(uint64_t area_list) {
    const uint64_t field = CacheFieldOf(memory_.Word(area_list));
    const uint64_t cache_of_caches = memory_.Word(CacheFieldOf(memory_.Word(field)));
    const uint64_t name = memory_.Word(cache_of_caches + layouts_.Offset("kmem_cache", "name"));
    if (memory_.Text(name) != "kmem_cache") return false;

    const uint64_t head = ListCaches(cache_of_caches);
    const uint64_t percpu = memory_.Word(cache_of_caches + cpu_slab_at_);
    std::vector<uint64_t> offsets = FindPercpuOffsets(percpu);
    if (!memory_.image().Contains(head) || offsets.size() < ReadOnlineCpus().size()) return true;
    memory_.Learn("slab_caches", head);
    memory_.Learn("vmap_area_list", area_list);
    memory_.Learn("vmap_area_cachep", field);  // It holds the same, and that slab stays for good.
    LearnRcuBatches(percpu, offsets.front());
    memory_.LearnPercpuOffsets(std::move(offsets));
    return true;
  }

 private:
  // Where the descriptor of an object's slab names its cache; 0 if it is in none.
  uint64_t CacheFieldOf(uint64_t object) const {
    if (!memory_.direct_map().Contains(object)) return 0;
    const uint64_t pfn = flags_.HeadOf(memory_.PhysicalOf(object) / memory_.page_bytes());
    const std::optional<uint64_t> page = pages_.PfnToPage(pfn);
    return page ? *page + cache_at_ : 0;
  }

  // From the oldest cache backwards. Returns the list's head, its one link outside the direct map.
  uint64_t ListCaches(uint64_t oldest) {
    constexpr size_t kMostCaches = 1 << 16;
    const uint32_t link_at = layouts_.Offset("kmem_cache", "list");
    uint64_t link = oldest + link_at;
    for (; memory_.direct_map().Contains(link) && caches_.size() < kMostCaches;
         link = memory_.Word(link + 8)) {
      caches_.emplace_back(link - link_at, memory_.Word(link - link_at + cpu_slab_at_));
    }
    return link;
  }

  // With a true offset, each cache's per-CPU struct leads to a slab that names that cache.
  bool IsPercpuOffset(uint64_t offset) const {
    constexpr size_t kOldestCaches = 128;
    constexpr int kLeastMatches = 3;
    const uint32_t slab_at =
        layouts_.Offset("kmem_cache_cpu", layouts_.Has("slab") ? "slab" : "page");
    int matches = 0;
    for (size_t i = 0; i < std::min(caches_.size(), kOldestCaches) && matches < kLeastMatches;
         ++i) {
      const auto [cache, cpu_slab] = caches_[i];
      if (!memory_.direct_map().Contains(cpu_slab + offset)) continue;
      const uint64_t slab = memory_.Word(cpu_slab + offset + slab_at);
      if (pages_.PageToPfn(slab) && memory_.Word(slab + cache_at_) == cache) ++matches;
    }
    return matches == kLeastMatches;
  }

  std::vector<uint64_t> FindPercpuOffsets(uint64_t percpu) const {
    const uint64_t page_bytes = memory_.page_bytes();
    std::set<uint64_t> candidates;
    std::vector<uint64_t> words(static_cast<size_t>(page_bytes / 8));
    for (uint64_t at = memory_.Symbol("_etext") & -page_bytes; at < memory_.image().end;
         at += page_bytes) {
      memory_.Read(at, words);
      for (const uint64_t word : words) {
        if (word % page_bytes == 0 && memory_.direct_map().Contains(percpu + word)) {
          candidates.insert(word);
        }
      }
    }
    std::erase_if(candidates, [this](uint64_t offset) { return !IsPercpuOffset(offset); });
    return {candidates.begin(), candidates.end()};
  }

  // kfree_rcu's struct names its worker, and lies among the static ones, before any dynamic one.
  void LearnRcuBatches(uint64_t first_dynamic, uint64_t offset) {
    constexpr uint64_t kMostStaticBytes = 1 << 20;
    const std::optional<uint64_t> worker = memory_.FindSymbol("kfree_rcu_monitor");
    const std::optional<uint32_t> work_at = layouts_.Find("kfree_rcu_cpu", "monitor_work");
    if (!worker || !work_at) return;
    const uint64_t page_bytes = memory_.page_bytes();
    std::vector<uint64_t> words(static_cast<size_t>(page_bytes / 8));
    for (uint64_t at = first_dynamic & -page_bytes; first_dynamic - at < kMostStaticBytes;
         at -= page_bytes) {
      memory_.Read(at + offset, words);
      const auto found = std::find(words.begin(), words.end(), *worker);
      if (found == words.end()) continue;
      return memory_.Learn("krc", at + 8 * static_cast<uint64_t>(found - words.begin()) -
                                      layouts_.Offset("work_struct", "func") - *work_at);
    }
  }

  KernelMemory& memory_;
  const ScanLayouts& layouts_;
  const PageLayout& pages_;
  FrameFlags flags_;
  uint32_t cache_at_;
  uint32_t cpu_slab_at_;
  std::vector<std::pair<uint64_t, uint64_t>> caches_;  // Each with its per-CPU struct.
};

}  // namespace

void LearnUnlistedVariables(KernelMemory& memory, const ScanLayouts& layouts) {
  const std::optional<uint64_t> area_list = memory.kcore().NotedSymbol("vmap_area_list");
  if (memory.FindSymbol("slab_caches") || !area_list) return;
  for (const PageLayout& pages : memory.PageLayoutCandidates(layouts.Size("page"))) {
    if (VariableFinder(memory, layouts, pages).Learn(*area_list)) return;
  }
}

}  // namespace kmem
