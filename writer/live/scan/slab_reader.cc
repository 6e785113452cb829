#include "kmem/writer/live/scan/slab_reader.h"

#include <algorithm>
#include <bit>

namespace kmem {
namespace {

constexpr size_t kMostSlabListSteps = size_t{1} << 15;  // As many as a slab has slots.
constexpr int kSlabListAttempts = 8;

template <typename Attempt>
bool SucceedsSoon(Attempt attempt) {
  for (int i = 0; i < kSlabListAttempts; ++i) {
    if (attempt()) return true;
  }
  return false;
}

struct SlabCounts {
  uint32_t in_use;
  uint32_t slots;
};

// inuse:16, objects:15, frozen:1
SlabCounts SplitSlabCounts(uint32_t bits) {
  if (std::endian::native == std::endian::big) return {bits >> 16, bits >> 1 & 0x7fff};
  return {bits & 0xffff, bits >> 16 & 0x7fff};
}

}  // namespace

SlabReader::SlabReader(const KernelMemory& memory, const ScanLayouts& layouts)
    : memory_(memory),
      layouts_(layouts),
      cpu_offsets_(memory.ReadPercpuOffsets()),
      cache_list_(memory.Symbol("slab_caches")) {
  const char* slab = layouts.Has("slab") ? "slab" : "page";  // Apart since Linux 5.17.
  slab_ = {layouts.Offset(slab, "slab_cache"), layouts.Offset(slab, "freelist"),
           layouts.Offset(slab, "inuse")};
  layouts.Offset("kmem_cache", "min_partial");  // SLAB has the others too.
  if (const std::optional<uint64_t> nodes = memory.symbols().AddressOf("nr_node_ids")) {
    nodes_ = std::clamp(memory.Number(*nodes), 1U, 1024U);
  }
  Refresh();
  if (std::none_of(caches_.begin(), caches_.end(),
                   [](const LiveCache& cache) { return cache.name == "kmem_cache"; })) {
    throw Error("the struct layouts do not fit the running kernel; give -k that kernel's BTF");
  }
}

LiveCache* SlabReader::ReadCache(uint64_t address) {
  const auto [known, added] = by_address_.try_emplace(address);
  if (!added) return known->second;
  const auto number = [&](const char* member) {
    return memory_.Number(address + layouts_.Offset("kmem_cache", member));
  };
  LiveCache cache{
      address,          memory_.Text(memory_.Word(address + layouts_.Offset("kmem_cache", "name"))),
      number("size"),   number("object_size"),
      number("offset"), number("red_left_pad")};
  if (const std::optional<uint32_t> random = layouts_.Find("kmem_cache", "random")) {
    cache.random = memory_.Word(address + *random);
  }
  const bool is_sound = !cache.name.empty() && cache.slot_bytes != 0 &&
                        (cache.slot_bytes | cache.link_offset | cache.first_offset) % 8 == 0 &&
                        cache.object_bytes <= cache.slot_bytes &&
                        cache.link_offset < cache.slot_bytes &&
                        cache.first_offset < cache.slot_bytes;
  if (is_sound) known->second = &caches_.emplace_back(std::move(cache));
  return known->second;
}

const LiveCache* SlabReader::CacheOf(std::span<const uint64_t> descriptor) {
  const uint64_t address = WordAt(descriptor, slab_.cache);
  if (const auto known = by_address_.find(address); known != by_address_.end())
    return known->second;
  LiveCache* cache = memory_.direct_map().Contains(address) ? ReadCache(address) : nullptr;
  if (cache != nullptr) cache->is_settled = false;  // It was made after Refresh.
  return cache;
}

uint32_t SlabReader::CountSlots(std::span<const uint64_t> descriptor) const {
  return SplitSlabCounts(NumberAt(descriptor, slab_.counts)).slots;
}

// A hardened link is mixed with the cache's secret and with its own address.
uint64_t SlabReader::Decode(const LiveCache& cache, uint64_t link, uint64_t stored) const {
  return cache.random == 0 ? stored : stored ^ cache.random ^ __builtin_bswap64(link);
}

// The list is whole only if its CPU did nothing meanwhile, which its count of transactions tells.
bool SlabReader::ReadCpuList(const LiveCache& cache, uint64_t cpu_slab) {
  const uint64_t count_at = cpu_slab + layouts_.Offset("kmem_cache_cpu", "tid");
  const uint64_t count = memory_.Word(count_at);
  const size_t before = parked_.size();
  uint64_t object = memory_.Word(cpu_slab + layouts_.Offset("kmem_cache_cpu", "freelist"));
  while (memory_.direct_map().Contains(object) && parked_.size() - before < kMostSlabListSteps) {
    parked_.push_back({object, SlotUse::kFree});
    const uint64_t link = object + cache.link_offset;
    object = Decode(cache, link, memory_.Word(link));
  }
  if (object == 0 && memory_.Word(count_at) == count) return true;
  parked_.resize(before);
  return false;
}

bool SlabReader::ReadSheaf(uint64_t sheaf) {
  constexpr uint32_t kMostInSheaf = 1024;
  if (sheaf == 0) return true;
  const uint32_t size_at = layouts_.Offset("slab_sheaf", "size");
  const uint32_t objects_at = layouts_.Offset("slab_sheaf", "objects");
  // Its size and its objects must be of one moment.
  const uint32_t size = std::min(memory_.Number(sheaf + size_at), kMostInSheaf);
  std::vector<uint64_t> words(objects_at / 8 + size);
  if (!memory_.Read(sheaf, words) || NumberAt(words, size_at) != size) return false;
  const std::span objects = std::span(words).subspan(objects_at / 8);
  if (!std::all_of(objects.begin(), objects.end(),
                   [&](uint64_t object) { return memory_.direct_map().Contains(object); })) {
    return false;
  }
  parked_.push_back({sheaf, SlotUse::kOpaque});
  for (const uint64_t object : objects) parked_.push_back({object, SlotUse::kFree});
  return true;
}

bool SlabReader::ReadBarn(uint64_t barn) {
  constexpr int kMostSheaves = 256;
  if (barn == 0) return true;
  const uint32_t link_at = layouts_.Offset("slab_sheaf", "barn_list");
  const size_t before = parked_.size();
  for (const char* list : {"sheaves_full", "sheaves_empty"}) {
    const uint64_t head = barn + layouts_.Offset("node_barn", list);
    uint64_t link = memory_.Word(head);
    for (int left = kMostSheaves; link != head; link = memory_.Word(link)) {
      if (--left != 0 && memory_.direct_map().Contains(link) && ReadSheaf(link - link_at)) continue;
      parked_.resize(before);
      return false;
    }
  }
  return true;
}

bool SlabReader::ReadSheaves(const LiveCache& cache) {
  const uint64_t sheaves =
      memory_.Word(cache.address + layouts_.Offset("kmem_cache", "cpu_sheaves"));
  if (sheaves == 0) return true;
  bool whole = true;
  for (const uint64_t offset : cpu_offsets_) {
    for (const char* which : {"main", "spare", "rcu_free"}) {
      const uint64_t place = sheaves + offset + layouts_.Offset("slub_percpu_sheaves", which);
      whole &= SucceedsSoon([&] { return ReadSheaf(memory_.Word(place)); });
    }
  }
  for (uint64_t node = 0; node < nodes_; ++node) {
    uint64_t barn = 0;
    if (const std::optional<uint32_t> table = layouts_.Find("kmem_cache", "per_node")) {
      barn =
          memory_.Word(cache.address + *table + node * layouts_.Size("kmem_cache_per_node_ptrs") +
                       layouts_.Offset("kmem_cache_per_node_ptrs", "barn"));
    } else if (const uint64_t of_node =
                   memory_.Word(cache.address + layouts_.Offset("kmem_cache", "node") + 8 * node)) {
      barn = memory_.Word(of_node + layouts_.Offset("kmem_cache_node", "barn"));
    }
    whole &= SucceedsSoon([&] { return ReadBarn(barn); });
  }
  return whole;
}

void SlabReader::Refresh(std::span<const uint64_t> opaque) {
  caches_.clear();
  by_address_.clear();
  parked_.clear();
  for (const uint64_t object : opaque) parked_.push_back({object, SlotUse::kOpaque});
  const uint32_t link_at = layouts_.Offset("kmem_cache", "list");
  const std::optional<uint32_t> cpu_slab_at = layouts_.Find("kmem_cache", "cpu_slab");
  // A cache that this misses, since another was destroyed meanwhile, is found by its slabs.
  for (uint64_t link = memory_.Word(cache_list_);
       memory_.direct_map().Contains(link) && !by_address_.contains(link - link_at);
       link = memory_.Word(link)) {
    LiveCache* cache = ReadCache(link - link_at);
    if (cache == nullptr) continue;
    if (cpu_slab_at) {
      const uint64_t cpu_slab = memory_.Word(cache->address + *cpu_slab_at);
      for (const uint64_t offset : cpu_offsets_) {
        cache->is_settled &= SucceedsSoon([&] { return ReadCpuList(*cache, cpu_slab + offset); });
      }
    }
    if (layouts_.Has("slab_sheaf")) cache->is_settled &= ReadSheaves(*cache);
  }
  std::sort(parked_.begin(), parked_.end(),
            [](const Parked& a, const Parked& b) { return a.address < b.address; });
}

bool SlabReader::Sort(const LiveCache& cache, std::span<const uint64_t> descriptor,
                      uint64_t address, std::span<const uint64_t> content,
                      std::vector<SlotUse>& uses) const {
  const auto [in_use, slots] = SplitSlabCounts(NumberAt(descriptor, slab_.counts));
  const uint64_t first = address + cache.first_offset;
  const auto slot_of = [&, slots = slots](uint64_t object) -> std::optional<size_t> {
    const uint64_t slot = (object - first) / cache.slot_bytes;
    if (slot >= slots || first + slot * cache.slot_bytes != object) return std::nullopt;
    return slot;
  };
  uses.assign(slots, SlotUse::kAllocated);
  uint32_t listed = 0;
  uint64_t object = WordAt(descriptor, slab_.freelist);
  for (std::optional<size_t> slot; (slot = slot_of(object)) && uses[*slot] != SlotUse::kFree;) {
    uses[*slot] = SlotUse::kFree;
    ++listed;
    const uint64_t link = object + cache.link_offset;
    if (link - address >= content.size_bytes()) break;
    object = Decode(cache, link, content[static_cast<size_t>((link - address) / 8)]);
  }
  const bool whole = object == 0 && listed + in_use == slots;
  if (!whole) uses.assign(slots, SlotUse::kAllocated);

  auto parked = std::partition_point(parked_.begin(), parked_.end(),
                                     [&](const Parked& one) { return one.address < address; });
  for (; parked != parked_.end() && parked->address - address < content.size_bytes(); ++parked) {
    if (const std::optional<size_t> slot = slot_of(parked->address)) uses[*slot] = parked->use;
  }
  return whole;
}

}  // namespace kmem
