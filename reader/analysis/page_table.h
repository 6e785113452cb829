#pragma once

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <deque>
#include <vector>

#include "kmem/reader/analysis/lifetime.h"

namespace kmem {

// Which outstanding allocation each page frame belongs to. A block may go in pieces.
class PageTable {
 public:
  // No kernel's page allocator goes higher.
  static constexpr uint32_t kLargestOrder = 18;

  // The frames must be vacant.
  void Insert(const Allocation& allocation, uint64_t count);

  // Vacates the frames, and calls `ended(allocation, pages, last)` for each allocation's share.
  template <typename Ended>
  void Release(uint64_t first_pfn, uint64_t count, Ended ended) {
    uint32_t run_block = 0;
    uint32_t run_pages = 0;
    const auto end_run = [&] {
      if (run_block == 0) return;
      Block& block = blocks_[run_block];
      block.pages_left -= run_pages;
      ended(block.allocation, run_pages, block.pages_left == 0);
      if (block.pages_left == 0) spare_blocks_.push_back(run_block);
    };
    for (uint64_t done = 0; done < count;) {
      const std::span<uint32_t> slots = Slots(first_pfn + done, count - done, false);
      done += std::min<uint64_t>(count - done, kLeafPages - (first_pfn + done) % kLeafPages);
      for (uint32_t& slot : slots) {
        if (slot == 0) continue;
        if (slot != run_block) {
          end_run();
          run_block = slot;
          run_pages = 0;
        }
        ++run_pages;
        slot = 0;
      }
    }
    end_run();
  }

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

  // Up to `count` slots from `pfn` on, within one leaf. Empty if that is absent and not wanted.
  std::span<uint32_t> Slots(uint64_t pfn, uint64_t count, bool create) {
    if (last_leaf_ == nullptr || last_number_ != pfn / kLeafPages) {
      last_number_ = pfn / kLeafPages;
      last_leaf_ = FindLeaf(last_number_, create);
      if (last_leaf_ == nullptr) return {};
    }
    const auto rest = std::span<uint32_t>(*last_leaf_).subspan(pfn % kLeafPages);
    return rest.first(static_cast<size_t>(std::min<uint64_t>(count, rest.size())));
  }
  Leaf* FindLeaf(uint64_t number, bool create);

  // Leaves are never dropped: at four bytes a frame, the target's RAM bounds them.
  std::deque<Leaf> leaves_;
  boost::unordered_flat_map<uint64_t, Leaf*> leaf_by_number_;
  uint64_t last_number_ = 0;  // Pages tend to come and go near the last one.
  Leaf* last_leaf_ = nullptr;
  std::deque<Block> blocks_ = std::deque<Block>(1);
  std::vector<uint32_t> spare_blocks_;
};

}  // namespace kmem
