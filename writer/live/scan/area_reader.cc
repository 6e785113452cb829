#include "kmem/writer/live/scan/area_reader.h"

#include <algorithm>
#include <array>

namespace kmem {

AreaReader::AreaReader(const KernelMemory& memory, const ScanLayouts& layouts)
    : memory_(memory),
      range_cache_(memory.Word(memory.Symbol("vmap_area_cachep"))),
      range_{layouts.Size("vmap_area"), layouts.Offset("vmap_area", "va_start"),
             layouts.Offset("vmap_area", "va_end"), layouts.Offset("vmap_area", "list"),
             layouts.Offset("vmap_area", "vm")},
      vm_{layouts.Size("vm_struct"), layouts.Offset("vm_struct", "addr"),
          layouts.Offset("vm_struct", "pages"), layouts.Offset("vm_struct", "nr_pages"),
          layouts.Offset("vm_struct", "caller")} {
  if (!layouts.Has("vmap_node")) {
    heads_ = {memory.Symbol("vmap_area_list")};
    return;
  }
  constexpr uint32_t kMostNodes = 128;
  const uint64_t nodes = memory.Word(memory.Symbol("vmap_nodes"));
  const uint32_t count = std::min(memory.Number(memory.Symbol("nr_vmap_nodes")), kMostNodes);
  for (uint64_t i = 0; i < count; ++i) {
    heads_.push_back(nodes + i * layouts.Size("vmap_node") + layouts.Offset("vmap_node", "busy") +
                     layouts.Offset("rb_list", "head"));
  }
}

// A range that is released meanwhile leads into another list, and so never back to this head.
bool AreaReader::ReadList(uint64_t head, std::vector<LiveArea>& areas) const {
  std::vector<uint64_t> range(range_.bytes / 8);
  std::vector<uint64_t> vm(vm_.bytes / 8);
  uint64_t last_start = 0;
  for (uint64_t link = memory_.Word(head); link != head; link = WordAt(range, range_.list)) {
    if (!memory_.direct_map().Contains(link) || !memory_.Read(link - range_.list, range) ||
        WordAt(range, range_.start) <= last_start) {
      return false;
    }
    last_start = WordAt(range, range_.start);
    const uint64_t record = WordAt(range, range_.vm);
    if (!memory_.direct_map().Contains(record) || !memory_.Read(record, vm) ||
        WordAt(vm, vm_.address) != last_start || WordAt(vm, vm_.pages) == 0) {
      continue;
    }
    const uint64_t room = (WordAt(range, range_.end) - last_start) / memory_.page_bytes();
    areas.push_back(
        {last_start, record, WordAt(vm, vm_.pages), WordAt(vm, vm_.caller),
         static_cast<uint32_t>(std::min<uint64_t>(NumberAt(vm, vm_.page_count), room))});
  }
  return true;
}

std::optional<std::vector<LiveArea>> AreaReader::Read() const {
  constexpr int kAttempts = 8;
  std::vector<LiveArea> areas;
  for (const uint64_t head : heads_) {
    const size_t before = areas.size();
    for (int attempt = 1; !ReadList(head, areas); ++attempt) {
      if (attempt == kAttempts) return std::nullopt;
      areas.resize(before);
    }
  }
  std::sort(areas.begin(), areas.end(),
            [](const LiveArea& a, const LiveArea& b) { return a.address < b.address; });
  return areas;
}

void AreaReader::ForEachPage(const LiveArea& area,
                             const std::function<void(uint64_t)>& visit) const {
  std::array<uint64_t, 512> block{};
  for (uint64_t first = 0; first < area.page_count; first += block.size()) {
    const std::span some = std::span(block).first(
        static_cast<size_t>(std::min<uint64_t>(block.size(), area.page_count - first)));
    memory_.Read(area.pages + 8 * first, some);
    for (const uint64_t page : some) visit(page);
  }
}

bool AreaReader::HasBounds(std::span<const uint64_t> object) const {
  if (object.size_bytes() < range_.bytes) return false;
  const uint64_t start = WordAt(object, range_.start);
  const uint64_t end = WordAt(object, range_.end);
  return start < end && (start == 1 || start % memory_.page_bytes() == 0) &&
         end % memory_.page_bytes() == 0;
}

// Before Linux 5.11 the ranges that wait to be purged are chained through the word for their area.
bool AreaReader::IsPurgeLink(uint64_t word) const {
  std::vector<uint64_t> next(range_.bytes / 8);
  return memory_.Read(word - range_.vm, next) && HasBounds(next);
}

// A range that waits for reuse still names the vm_struct of its last area, which has been freed.
std::span<const uint64_t> AreaReader::LinksOfRange(std::span<const uint64_t> record) const {
  const uint64_t area = WordAt(record, range_.vm);
  const bool is_live =
      memory_.direct_map().Contains(area) &&
      (memory_.Word(area + vm_.address) == WordAt(record, range_.start) || IsPurgeLink(area));
  return (is_live ? record : record.first(range_.vm / 8)).subspan(range_.list / 8);
}

}  // namespace kmem
