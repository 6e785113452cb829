#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kmem/writer/live/scan/kernel_memory.h"
#include "kmem/writer/live/scan/scan_layouts.h"

namespace kmem {

// Arrays in which the kernel passes objects on to be freed, and which it does not clear. Others
// have those addresses by now, so what is left there would hide their leaks.
class StaleLists {
 public:
  struct Found {
    std::vector<AddressRange> words;  // Sorted.
    std::vector<uint64_t> objects;    // Spare ones, with the pointers of their last use.
  };

  // `memory` must outlive it. What the kernel lacks is left out.
  StaleLists(const KernelMemory& memory, const ScanLayouts& layouts);

  Found Find() const;

 private:
  struct RcuBatches {
    uint64_t percpu;
    uint32_t bytes, spare, next, count, records;
  };
  struct SkbHeads {
    uint64_t percpu;
    uint32_t bytes, count, heads;
  };

  void FindRcuBatches(uint64_t cpu_offset, Found& found) const;
  void FindSkbHeads(uint64_t cpu_offset, Found& found) const;

  const KernelMemory& memory_;
  std::vector<uint64_t> cpu_offsets_;
  std::optional<RcuBatches> rcu_;
  std::optional<SkbHeads> skbs_;
};

}  // namespace kmem
