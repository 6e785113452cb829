#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "kmem/writer/live/scan/address_sieve.h"
#include "kmem/writer/live/scan/kernel_memory.h"
#include "kmem/writer/live/scan/scan_objects.h"

namespace kmem {

// Finds the memory that is known only by its pfn, its physical address or a page table. Such
// numbers are small and also arise by chance, so they count only if the allocations of one stack
// have them clearly more often than their neighbours do.
class FrameMentions {
 public:
  // All must outlive it.
  FrameMentions(const KernelMemory& memory, ScanObjects& objects, const AddressSieve& sieve);

  bool MayHaveAny(std::span<const uint64_t> words) const;  // Otherwise Note would do nothing.
  // `address` is that of the first word.
  void Note(uint64_t address, std::span<const uint64_t> words);
  // Gives the unreferenced objects that are mentioned.
  void ForEachMentioned(const std::function<void(ScanObject&)>& visit) const;

 private:
  enum Way : uint8_t { kWideNumber, kNarrowNumber, kPhysical, kMapped, kWays };

  void Set(Way way, uint64_t pfn) {
    if (pfn < end_pfn_) bits_[way][Index(pfn)] = true;
  }
  bool Has(Way way, uint64_t pfn) const { return bits_[way][Index(pfn)]; }
  size_t Index(uint64_t pfn) const { return static_cast<size_t>(pfn & index_mask_); }
  void NotePhysical(uint64_t physical);
  double ChanceNear(uint64_t pfn, Way way) const;
  bool Mentions(const ScanObject& object, Way way) const;

  const KernelMemory& memory_;
  ScanObjects& objects_;
  const AddressSieve& sieve_;
  uint64_t end_pfn_;
  uint64_t index_mask_;
  unsigned page_shift_;
  bool asks_of_frames_;  // Some pages are unreferenced so far.
  std::array<std::vector<bool>, kWays> bits_;
};

}  // namespace kmem
