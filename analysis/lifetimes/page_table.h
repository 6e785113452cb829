#pragma once

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "kmem/analysis/lifetimes/lifetime.h"

namespace kmem {

// Which outstanding allocation each page frame belongs to. A block may go in pieces. Small blocks
// are kept frame by frame and large ones as extents, so memory follows the number of blocks and
// not their size.
class PageTable {
 public:
  // No kernel's page allocator goes higher.
  static constexpr uint32_t kLargestOrder = 18;

  // The frames must be vacant.
  void Insert(const Allocation& allocation, uint64_t count);

  // Vacates the frames, and calls `ended(allocation, pages, last)` for each allocation's share.
  template <typename Ended>
  void Release(uint64_t first_pfn, uint64_t count, Ended ended) {
    const uint64_t end_pfn = EndOf(first_pfn, count);
    Share run;
    const auto end_run = [&] {
      if (run.block == 0) return;
      Block& block = blocks_[run.block];
      block.pages_left -= run.pages;
      ended(block.allocation, run.pages, block.pages_left == 0);
      if (block.pages_left == 0) spare_blocks_.push_back(run.block);
    };
    for (uint64_t pfn = first_pfn; pfn < end_pfn; pfn = EndOfLeaf(pfn, end_pfn)) {
      for (uint32_t& slot : Slots(pfn, end_pfn, false)) {
        if (slot == 0) continue;
        if (slot != run.block) {
          end_run();
          run = {slot, 0};
        }
        ++run.pages;
        slot = 0;
      }
    }
    for (end_run(); !extents_.empty() && (run = CutExtent(first_pfn, end_pfn)).block != 0;) {
      end_run();
    }
  }

  // Gives the frames from `to_pfn` on, which must be vacant, to those who hold the frames from
  // `from_pfn` on, and vacates these.
  void Move(uint64_t from_pfn, uint64_t count, uint64_t to_pfn);
  // The allocation that has this frame, if it has `pages` frames in all.
  const Allocation* HolderWithPages(uint64_t pfn, uint64_t pages);

  const Allocation* Holder(uint64_t pfn);
  size_t size() const { return blocks_.size() - 1 - spare_blocks_.size(); }

  // Calls `visit(allocation, first_pfn, count)` for each stretch of frames that one allocation has.
  void ForEachStretch(
      const std::function<void(const Allocation&, uint64_t, uint32_t)>& visit) const;

  // Calls `visit(allocation, pages)` with what is left of each.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (const Block& block : blocks_) {
      if (block.pages_left != 0) visit(block.allocation, block.pages_left);
    }
  }

 private:
  static constexpr size_t kLeafPages = 64;
  using Leaf = std::array<uint32_t, kLeafPages>;  // Indexes of blocks_; 0 is vacant.
  struct Block {
    Allocation allocation;
    uint32_t pages_left = 0;
  };
  struct Share {
    uint32_t block = 0;
    uint32_t pages = 0;
  };

  static uint64_t EndOf(uint64_t pfn, uint64_t count) {
    return pfn + std::min(count, UINT64_MAX - pfn);
  }
  static uint64_t EndOfLeaf(uint64_t pfn, uint64_t end_pfn) {
    return pfn + std::min<uint64_t>(end_pfn - pfn, kLeafPages - pfn % kLeafPages);
  }

  // The slots from `pfn` to EndOfLeaf. Empty if that leaf is absent and not wanted.
  std::span<uint32_t> Slots(uint64_t pfn, uint64_t end_pfn, bool create) {
    if (last_leaf_ == nullptr || last_number_ != pfn / kLeafPages) {
      last_number_ = pfn / kLeafPages;
      last_leaf_ = FindLeaf(last_number_, create);
      if (last_leaf_ == nullptr) return {};
    }
    return std::span<uint32_t>(*last_leaf_)
        .subspan(pfn % kLeafPages, static_cast<size_t>(EndOfLeaf(pfn, end_pfn) - pfn));
  }
  uint32_t BlockAt(uint64_t pfn);
  void Place(uint32_t block, uint64_t first_pfn, uint64_t count);
  Leaf* FindLeaf(uint64_t number, bool create);
  void ReclaimVacantLeaves();

  // Takes the range out of the first extent that overlaps it. Block 0 if none does.
  Share CutExtent(uint64_t first_pfn, uint64_t end_pfn);

  std::deque<Leaf> leaves_;
  std::vector<Leaf*> spare_leaves_;
  boost::unordered_flat_map<uint64_t, Leaf*> leaf_by_number_;
  size_t reclaim_at_ = 0;     // A size of leaf_by_number_.
  uint64_t last_number_ = 0;  // Pages tend to come and go near the last one.
  Leaf* last_leaf_ = nullptr;
  std::map<uint64_t, Share> extents_;  // By the pfn after their last.
  std::deque<Block> blocks_ = std::deque<Block>(1);
  std::vector<uint32_t> spare_blocks_;
};

}  // namespace kmem
