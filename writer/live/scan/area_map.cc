#include "kmem/writer/live/scan/area_map.h"

#include <algorithm>

namespace kmem {

AreaMap::AreaMap(const KernelMemory& memory, const AreaReader& reader, const PageLayout& layout)
    : memory_(memory), reader_(reader), layout_(layout) {
  std::optional<std::vector<LiveArea>> areas = reader.Read();
  is_known_ = areas.has_value();
  if (areas) areas_ = std::move(*areas);
}

const LiveArea* AreaMap::At(uint64_t address) const {
  const auto found = std::partition_point(
      areas_.begin(), areas_.end(), [&](const LiveArea& area) { return area.address < address; });
  return found != areas_.end() && found->address == address ? &*found : nullptr;
}

void AreaMap::ForEachFrame(const LiveArea& area,
                           const std::function<void(uint64_t, uint64_t)>& visit) const {
  uint64_t address = area.address;
  reader_.ForEachPage(area, [&](uint64_t page) {
    if (const std::optional<uint64_t> pfn = layout_.PageToPfn(page)) visit(*pfn, address);
    address += memory_.page_bytes();
  });
}

void AreaMap::ListFrames(const std::function<bool(const LiveArea&)>& needed) {
  // Beyond these, older areas are read as nameless pages.
  constexpr size_t kMostFramesToName = size_t{1} << 19;
  for (size_t i = 0; i < areas_.size(); ++i) {
    if (frames_.size() > kMostFramesToName && !needed(areas_[i])) continue;
    ForEachFrame(areas_[i], [&](uint64_t pfn, uint64_t) { frames_.push_back({pfn, i}); });
  }
  std::sort(frames_.begin(), frames_.end(),
            [](const Frame& a, const Frame& b) { return a.pfn < b.pfn; });
}

const LiveArea* AreaMap::OfFrame(uint64_t pfn) {
  while (next_frame_ < frames_.size() && frames_[next_frame_].pfn < pfn) ++next_frame_;
  if (next_frame_ == frames_.size() || frames_[next_frame_].pfn != pfn) return nullptr;
  return &areas_[static_cast<size_t>(frames_[next_frame_].area)];
}

uint64_t AreaMap::AddressIn(const LiveArea& area, uint64_t pfn) const {
  constexpr uint32_t kMostPagesOfModule = 4096;
  const KernelSymbols& symbols = memory_.symbols();
  const auto last =
      symbols.IndexAtOrBefore(area.address + area.page_count * memory_.page_bytes() - 1);
  uint64_t found = area.address;
  if (!last || symbols[*last].address < area.address || area.page_count > kMostPagesOfModule)
    return found;
  ForEachFrame(area, [&](uint64_t frame, uint64_t address) {
    if (frame == pfn) found = address;
  });
  return found;
}

}  // namespace kmem
