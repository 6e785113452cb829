#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "kmem/format/page_layout.h"
#include "kmem/writer/live/scan/area_reader.h"

namespace kmem {

// The areas of vmalloc as they were when a pass began, and the frames behind them.
class AreaMap {
 public:
  // All must outlive it.
  AreaMap(const KernelMemory& memory, const AreaReader& reader, const PageLayout& layout);

  bool is_known() const { return is_known_; }  // Otherwise it has no areas.
  const LiveArea* At(uint64_t address) const;  // Its first byte.

  // Gives the pfn of each frame that is RAM, with the address at which the area has it.
  void ForEachFrame(const LiveArea& area,
                    const std::function<void(uint64_t pfn, uint64_t address)>& visit) const;

  // Prepares OfFrame. Past a bound it leaves out the areas that are not `needed`.
  void ListFrames(const std::function<bool(const LiveArea&)>& needed);
  const LiveArea* OfFrame(uint64_t pfn);  // The pfns must rise.
  // Where the frame is mapped, if the area is a module's. Otherwise the area's first byte.
  uint64_t AddressIn(const LiveArea& area, uint64_t pfn) const;

 private:
  struct Frame {
    uint64_t pfn : 40;
    uint64_t area : 24;
  };

  const KernelMemory& memory_;
  const AreaReader& reader_;
  const PageLayout& layout_;
  bool is_known_ = false;
  std::vector<LiveArea> areas_;
  std::vector<Frame> frames_;
  size_t next_frame_ = 0;
};

}  // namespace kmem
