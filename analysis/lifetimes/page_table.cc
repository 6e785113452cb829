#include "kmem/analysis/lifetimes/page_table.h"

#include <utility>

namespace kmem {

void PageTable::Insert(const Allocation& allocation, uint64_t count) {
  if (spare_blocks_.empty()) {
    spare_blocks_.push_back(static_cast<uint32_t>(blocks_.size()));
    blocks_.emplace_back();
  }
  const uint32_t block = spare_blocks_.back();
  spare_blocks_.pop_back();
  blocks_[block] = {allocation, static_cast<uint32_t>(count)};
  Place(block, allocation.address, count);
}

void PageTable::Place(uint32_t block, uint64_t first_pfn, uint64_t count) {
  const uint64_t end_pfn = EndOf(first_pfn, count);
  if (end_pfn - first_pfn >= kLeafPages) {
    extents_[end_pfn] = {block, static_cast<uint32_t>(end_pfn - first_pfn)};
    return;
  }
  for (uint64_t pfn = first_pfn; pfn < end_pfn; pfn = EndOfLeaf(pfn, end_pfn)) {
    const std::span<uint32_t> slots = Slots(pfn, end_pfn, true);
    std::fill(slots.begin(), slots.end(), block);
  }
}

void PageTable::Move(uint64_t from_pfn, uint64_t count, uint64_t to_pfn) {
  const uint64_t end_pfn = EndOf(from_pfn, std::min(count, UINT64_MAX - to_pfn));
  std::vector<std::pair<uint64_t, Share>> taken;  // By first pfn.
  for (uint64_t pfn = from_pfn; pfn < end_pfn; pfn = EndOfLeaf(pfn, end_pfn)) {
    const std::span<uint32_t> slots = Slots(pfn, end_pfn, false);
    for (size_t i = 0; i < slots.size(); ++i) {
      if (slots[i] != 0) taken.emplace_back(pfn + i, Share{std::exchange(slots[i], 0), 1});
    }
  }
  for (auto next = extents_.upper_bound(from_pfn); next != extents_.end();
       next = extents_.upper_bound(from_pfn)) {
    const uint64_t first_pfn = std::max(next->first - next->second.pages, from_pfn);
    const Share share = CutExtent(from_pfn, end_pfn);
    if (share.block == 0) break;
    taken.emplace_back(first_pfn, share);
  }
  for (const auto& [pfn, share] : taken) Place(share.block, to_pfn + (pfn - from_pfn), share.pages);
}

uint32_t PageTable::BlockAt(uint64_t pfn) {
  const std::span<uint32_t> slots = Slots(pfn, EndOf(pfn, 1), false);
  uint32_t block = slots.empty() ? 0 : slots.front();
  const auto extent = extents_.upper_bound(pfn);
  if (extent != extents_.end() && extent->first - extent->second.pages <= pfn) {
    block = extent->second.block;
  }
  return block;
}

const Allocation* PageTable::HolderWithPages(uint64_t pfn, uint64_t pages) {
  const uint32_t block = BlockAt(pfn);
  return block != 0 && blocks_[block].pages_left == pages ? &blocks_[block].allocation : nullptr;
}

const Allocation* PageTable::Holder(uint64_t pfn) {
  const uint32_t block = BlockAt(pfn);
  return block != 0 ? &blocks_[block].allocation : nullptr;
}

void PageTable::ForEachStretch(
    const std::function<void(const Allocation&, uint64_t, uint32_t)>& visit) const {
  for (const auto& [end_pfn, share] : extents_) {
    visit(blocks_[share.block].allocation, end_pfn - share.pages, share.pages);
  }
  for (const auto& [number, leaf] : leaf_by_number_) {
    for (uint32_t first = 0, end = 1; first < kLeafPages; first = end++) {
      const uint32_t block = (*leaf)[first];
      while (end < kLeafPages && (*leaf)[end] == block) ++end;
      if (block != 0) visit(blocks_[block].allocation, number * kLeafPages + first, end - first);
    }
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
