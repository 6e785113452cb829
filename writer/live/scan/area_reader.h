#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "kmem/writer/live/scan/kernel_memory.h"
#include "kmem/writer/live/scan/scan_layouts.h"

namespace kmem {

struct LiveArea {
  uint64_t address = 0;
  uint64_t record = 0;  // Its vm_struct.
  uint64_t pages = 0;   // The array of its `struct page` pointers.
  uint64_t caller = 0;
  uint32_t page_count = 0;
};

// The areas of vmalloc that have pages of their own.
class AreaReader {
 public:
  // Throws Error, with the remedy. `memory` must outlive it.
  AreaReader(const KernelMemory& memory, const ScanLayouts& layouts);

  // By address. Empty if the kernel's lists would not hold still.
  std::optional<std::vector<LiveArea>> Read() const;
  // Gives the address of each `struct page`, in order.
  void ForEachPage(const LiveArea& area, const std::function<void(uint64_t)>& visit) const;

  // The kernel's own records point to every area, and to its neighbours, and hold none.
  bool IsRangeRecord(uint64_t cache, std::span<const uint64_t> object) const {
    return cache == range_cache_ && HasBounds(object);  // That cache may be merged with others.
  }
  // The words of such a record that count. The others are its bounds, and links that may be stale.
  std::span<const uint64_t> LinksOfRange(std::span<const uint64_t> record) const;
  uint64_t AddressField(const LiveArea& area) const { return area.record + vm_.address; }

 private:
  bool HasBounds(std::span<const uint64_t> object) const;
  bool IsPurgeLink(uint64_t word) const;
  bool ReadList(uint64_t head, std::vector<LiveArea>& areas) const;

  const KernelMemory& memory_;
  std::vector<uint64_t> heads_;
  uint64_t range_cache_;
  struct {
    uint32_t bytes, start, end, list, vm;
  } range_{};
  struct {
    uint32_t bytes, address, pages, page_count, caller;
  } vm_{};
};

}  // namespace kmem
