#include "kmem/reader/analysis/page_table.h"

#include <fmt/core.h>

#include "kmem/format/error.h"
#include "kmem/format/limits.h"

namespace kmem {

void PageTable::Insert(const Allocation& allocation, uint64_t count) {
  if (spare_blocks_.empty()) {
    spare_blocks_.push_back(static_cast<uint32_t>(blocks_.size()));
    blocks_.emplace_back();
  }
  const uint32_t block = spare_blocks_.back();
  spare_blocks_.pop_back();
  blocks_[block] = {allocation, static_cast<uint32_t>(count)};
  for (uint64_t done = 0; done < count;) {
    const std::span<uint32_t> slots = Slots(allocation.address + done, count - done, true);
    std::fill(slots.begin(), slots.end(), block);
    done += slots.size();
  }
}

PageTable::Leaf* PageTable::FindLeaf(uint64_t number, bool create) {
  auto leaf = leaf_by_number_.find(number);
  if (leaf == leaf_by_number_.end()) {
    if (!create) return nullptr;
    if (leaves_.size() >= limits::kPageFrames / kLeafPages) {
      throw Error(fmt::format("the page events pass the limit of {} page frames; narrow --time",
                              limits::kPageFrames));
    }
    leaf = leaf_by_number_.emplace(number, &leaves_.emplace_back()).first;
  }
  return leaf->second;
}

}  // namespace kmem
