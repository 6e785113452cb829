#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "kmem/format/page_layout.h"
#include "kmem/writer/live/scan/slab_reader.h"
#include "kmem/writer/live/scan/stale_lists.h"

namespace kmem {

enum class FrameUse : uint8_t {
  kFree,
  kUser,  // Of a process or a file, or mapped into a process.
  kPageTable,
  kSlab,
  kOpaque,  // It holds no references: code, constants, descriptors, or no RAM at all.
  kKernel,  // Any other.
};

struct WalkedFrame {
  uint64_t pfn = 0;
  FrameUse use = FrameUse::kOpaque;
  bool is_reserved = false;              // Since the boot.
  std::span<const uint64_t> descriptor;  // Empty for a tail.
  std::span<const uint64_t> content;     // Empty unless the visitor wanted it.
};

struct WalkedSlab {
  const LiveCache& cache;
  uint64_t address;
  uint32_t frames;
  std::span<const uint64_t> descriptor;
  std::span<const uint64_t> content;
  std::span<const SlotUse> uses;
  bool is_settled;  // No free slot passes for an allocated one.

  uint64_t AddressOf(size_t slot) const {
    return address + cache.first_offset + slot * cache.slot_bytes;
  }
  std::span<const uint64_t> Object(size_t slot) const {
    const std::span rest = content.subspan(static_cast<size_t>((AddressOf(slot) - address) / 8));
    return rest.first(std::min<size_t>(rest.size(), (cache.slot_bytes - cache.first_offset) / 8));
  }
};

class MemoryVisitor {
 public:
  virtual ~MemoryVisitor() = default;

  virtual bool WantsContent(FrameUse use) const = 0;  // Of kKernel and kPageTable.
  virtual void OnSlab(const WalkedSlab& slab) = 0;
  virtual bool WantsFreeFrames(uint64_t /*first_pfn*/, uint64_t /*count*/) { return false; }
  virtual void OnFrame(const WalkedFrame& /*frame*/) {}  // Each other one that is in no slab.
  // After some frames. All that they gave is valid until this returns, which it does with false to
  // stop the walk.
  virtual bool OnStretchEnd(double share_done) = 0;
};

// Reads what the kernel uses of its RAM, in the order of the frames.
class MemoryWalk {
 public:
  // Throws Error, with the remedy. `memory` must outlive it.
  MemoryWalk(const KernelMemory& memory, const ScanLayouts& layouts);

  const PageLayout& page_layout() const { return page_layout_; }
  uint32_t slab_freelist_offset() const { return slabs_.freelist_offset(); }

  bool Run(MemoryVisitor& visitor);  // False if it was stopped.
  // Out of what the walk has in hand; empty if it has not all of it.
  std::span<const uint64_t> InHand(uint64_t address, uint64_t bytes) const;

 private:
  bool Confirms(const PageLayout& layout);
  std::span<uint64_t> Descriptor(size_t index);
  std::span<uint64_t> Content(size_t index, size_t frames);
  std::optional<bool> IsOnCpuList(size_t index);
  bool IsConstant(uint64_t pfn) const;
  bool HoldsDescriptors(std::span<const uint64_t> content) const;
  void Classify();
  void ReadContent(const MemoryVisitor& visitor);
  void ClearStaleWords();
  size_t VisitSlab(size_t index, MemoryVisitor& visitor);
  size_t VisitFree(size_t index, MemoryVisitor& visitor);
  void Visit(MemoryVisitor& visitor);

  const KernelMemory& memory_;
  FrameFlags frame_flags_;
  SlabReader slabs_;
  StaleLists stale_lists_;
  PageLayout page_layout_;
  struct {
    uint32_t bytes, list, type, count;
  } page_{};
  std::vector<AddressRange> stale_words_;
  uint64_t stale_words_ns_ = 0;
  std::vector<AddressRange> constants_;
  std::optional<uint64_t> own_buffer_;
  bool seeks_own_buffer_ = true;

  // Of the stretch in hand.
  uint64_t first_pfn_ = 0;
  std::vector<uint64_t> flags_;
  std::vector<uint64_t> descriptors_;
  std::vector<FrameUse> uses_;
  std::vector<uint8_t> is_tail_;
  std::vector<uint8_t> is_read_;
  std::vector<uint64_t> content_;
  std::vector<SlotUse> slot_uses_;
};

}  // namespace kmem
