#include "kmem/writer/live/scan/stale_lists.h"

#include <algorithm>

namespace kmem {

StaleLists::StaleLists(const KernelMemory& memory, const ScanLayouts& layouts)
    : memory_(memory), cpu_offsets_(memory.ReadPercpuOffsets()) {
  const char* batch = "kvfree_rcu_bulk_data";
  const std::optional<uint64_t> krc = memory.FindSymbol("krc");
  const std::optional<uint32_t> spare = layouts.Find("kfree_rcu_cpu", "bkvcache");
  const std::optional<uint32_t> records = layouts.Find(batch, "records");
  if (krc && spare && records) {
    rcu_ = {*krc,
            layouts.Size("kfree_rcu_cpu"),
            *spare,
            layouts.Find(batch, "next").value_or(0),
            layouts.Offset(batch, "nr_records"),
            *records};
  }
  const char* napi = "napi_alloc_cache";
  const std::optional<uint64_t> cache = memory.symbols().AddressOf(napi);
  const std::optional<uint32_t> heads = layouts.Find(napi, "skb_cache");
  if (cache && heads)
    skbs_ = {*cache, layouts.Size(napi), layouts.Offset(napi, "skb_count"), *heads};
}

// kfree_rcu gathers pointers in pages, on lists that differ from one release to the next. All start
// in its per-CPU struct, which points to nothing else at the start of a page.
void StaleLists::FindRcuBatches(uint64_t cpu_offset, Found& found) const {
  constexpr int kMostPages = 256;
  const uint64_t page_bytes = memory_.page_bytes();
  std::vector<uint64_t> state(rcu_->bytes / 8);
  memory_.Read(rcu_->percpu + cpu_offset, state);
  for (size_t i = 1; i < state.size(); ++i) {  // The first leads to single objects.
    const bool is_spare = i == rcu_->spare / 8;
    uint64_t page = state[i];
    for (int left = kMostPages;
         left != 0 && page % page_bytes == 0 && memory_.direct_map().Contains(page); --left) {
      const uint64_t used = is_spare ? 0 : std::min(memory_.Word(page + rcu_->count), page_bytes);
      found.words.push_back(
          {page + std::min(rcu_->records + 8 * used, page_bytes), page + page_bytes});
      page = memory_.Word(page + (is_spare ? 0 : rcu_->next));
    }
  }
}

void StaleLists::FindSkbHeads(uint64_t cpu_offset, Found& found) const {
  const uint64_t address = skbs_->percpu + cpu_offset;
  std::vector<uint64_t> cache(skbs_->bytes / 8);
  if (!memory_.Read(address, cache)) return;
  const std::span all = std::span(cache).subspan(skbs_->heads / 8);
  const std::span held = all.first(std::min<size_t>(NumberAt(cache, skbs_->count), all.size()));
  found.objects.insert(found.objects.end(), held.begin(), held.end());
  found.words.push_back({address + skbs_->heads + held.size_bytes(), address + skbs_->bytes});
}

StaleLists::Found StaleLists::Find() const {
  Found found;
  for (const uint64_t offset : cpu_offsets_) {
    if (rcu_) FindRcuBatches(offset, found);
    if (skbs_) FindSkbHeads(offset, found);
  }
  std::sort(found.words.begin(), found.words.end(),
            [](const AddressRange& a, const AddressRange& b) { return a.first < b.first; });
  return found;
}

}  // namespace kmem
