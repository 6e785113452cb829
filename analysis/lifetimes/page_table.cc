#include "kmem/analysis/lifetimes/page_table.h"

namespace kmem {

void PageTable::Insert(const Allocation& allocation, uint64_t count) {
  if (spare_blocks_.empty()) {
    spare_blocks_.push_back(static_cast<uint32_t>(blocks_.size()));
    blocks_.emplace_back();
  }
  const uint32_t block = spare_blocks_.back();
  spare_blocks_.pop_back();
  blocks_[block] = {allocation, static_cast<uint32_t>(count)};
  const uint64_t end_pfn = EndOf(allocation.address, count);
  if (end_pfn - allocation.address >= kLeafPages) {
    extents_[end_pfn] = {block, static_cast<uint32_t>(end_pfn - allocation.address)};
    return;
  }
  for (uint64_t pfn = allocation.address; pfn < end_pfn; pfn = EndOfLeaf(pfn, end_pfn)) {
    const std::span<uint32_t> slots = Slots(pfn, end_pfn, true);
    std::fill(slots.begin(), slots.end(), block);
  }
}

PageTable::Leaf* PageTable::FindLeaf(uint64_t number, bool create) {
  if (const auto known = leaf_by_number_.find(number); known != leaf_by_number_.end()) {
    return known->second;
  }
  if (!create) return nullptr;
  if (leaf_by_number_.size() >= reclaim_at_) ReclaimVacantLeaves();
  if (spare_leaves_.empty()) spare_leaves_.push_back(&leaves_.emplace_back());
  Leaf* leaf = leaf_by_number_[number] = spare_leaves_.back();
  spare_leaves_.pop_back();
  return leaf;
}

// Seldom, because a leaf that has just emptied is likely to fill again.
void PageTable::ReclaimVacantLeaves() {
  constexpr size_t kFewLeaves = 1024;
  boost::unordered::erase_if(leaf_by_number_, [this](const auto& entry) {
    const bool vacant = *entry.second == Leaf{};
    if (vacant) spare_leaves_.push_back(entry.second);
    return vacant;
  });
  reclaim_at_ = std::max(kFewLeaves, 2 * leaf_by_number_.size());
}

PageTable::Share PageTable::CutExtent(uint64_t first_pfn, uint64_t end_pfn) {
  const auto found = extents_.upper_bound(first_pfn);
  if (found == extents_.end()) return {};
  const uint32_t block = found->second.block;
  const uint64_t extent_end = found->first;
  const uint64_t extent_first = extent_end - found->second.pages;
  const uint64_t cut_first = std::max(extent_first, first_pfn);
  const uint64_t cut_end = std::min(extent_end, end_pfn);
  if (cut_first >= cut_end) return {};

  if (cut_end == extent_end) {
    extents_.erase(found);
  } else {
    found->second.pages = static_cast<uint32_t>(extent_end - cut_end);
  }
  if (extent_first < cut_first) {
    extents_[cut_first] = {block, static_cast<uint32_t>(cut_first - extent_first)};
  }
  return {block, static_cast<uint32_t>(cut_end - cut_first)};
}

}  // namespace kmem
