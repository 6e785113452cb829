#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "kmem/writer/live/scan/kernel_memory.h"
#include "kmem/writer/live/scan/scan_layouts.h"

namespace kmem {

struct LiveCache {
  uint64_t address = 0;
  std::string name;
  uint32_t slot_bytes = 0;
  uint32_t object_bytes = 0;
  uint32_t link_offset = 0;   // Of a free object's link to the next.
  uint32_t first_offset = 0;  // Of the first object, behind its red zone.
  uint64_t random = 0;
  bool is_settled = true;  // All that its CPUs and barns hold could be read.
};

enum class SlotUse : uint8_t {
  kAllocated,
  kFree,
  kOpaque,  // A sheaf, or the like, where stale pointers linger.
};

// Tells the free objects of SLUB from the allocated, while it goes on working.
class SlabReader {
 public:
  // Throws Error, with the remedy. `memory` must outlive it.
  SlabReader(const KernelMemory& memory, const ScanLayouts& layouts);

  // Reads the caches, and the free objects that lie with the CPUs and in sheaves. The objects
  // at `opaque` are taken as such.
  void Refresh(std::span<const uint64_t> opaque = {});
  // The cache that a slab's `struct page` names; null if it names none.
  const LiveCache* CacheOf(std::span<const uint64_t> descriptor);
  uint32_t CountSlots(std::span<const uint64_t> descriptor) const;
  uint32_t freelist_offset() const { return slab_.freelist; }

  // `content` starts at `address`. False if its free list was changing, and then `uses` has only
  // the free objects that are known otherwise.
  bool Sort(const LiveCache& cache, std::span<const uint64_t> descriptor, uint64_t address,
            std::span<const uint64_t> content, std::vector<SlotUse>& uses) const;

 private:
  struct Parked {
    uint64_t address;
    SlotUse use;
  };

  LiveCache* ReadCache(uint64_t address);
  uint64_t Decode(const LiveCache& cache, uint64_t link, uint64_t stored) const;
  bool ReadCpuList(const LiveCache& cache, uint64_t cpu_slab);
  bool ReadSheaf(uint64_t sheaf);
  bool ReadBarn(uint64_t barn);
  bool ReadSheaves(const LiveCache& cache);

  const KernelMemory& memory_;
  ScanLayouts layouts_;
  struct {
    uint32_t cache, freelist, counts;
  } slab_{};
  std::vector<uint64_t> cpu_offsets_;
  uint64_t cache_list_;
  uint32_t nodes_ = 1;
  std::deque<LiveCache> caches_;
  boost::unordered_flat_map<uint64_t, LiveCache*> by_address_;
  std::vector<Parked> parked_;  // Sorted.
};

}  // namespace kmem
