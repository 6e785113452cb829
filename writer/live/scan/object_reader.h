#pragma once

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <span>
#include <vector>

#include "kmem/writer/live/scan/area_map.h"
#include "kmem/writer/live/scan/memory_walk.h"
#include "kmem/writer/live/scan/scan_objects.h"

namespace kmem {

// Where some words lie.
struct WordSource {
  enum class Place : uint8_t { kSlab, kPages, kDescriptor, kImage, kArea };

  Place place;
  uint64_t address;  // Of the first word.
  const LiveCache* cache = nullptr;
  const LiveArea* area = nullptr;
  const ScanObject* holder = nullptr;
  bool holds_areas = true;
};

// Gives the words of an outstanding object: from what the walk has in hand, or else from kcore.
class ObjectReader {
 public:
  // All must outlive it.
  ObjectReader(const KernelMemory& memory, const MemoryWalk& walk, const AreaMap& areas)
      : memory_(memory),
        walk_(walk),
        areas_(areas),
        page_bytes_(memory.page_bytes()),
        piece_(static_cast<size_t>(16 * page_bytes_ / 8)) {}

  void NoteCache(const ScanObject& object, const LiveCache& cache) {
    if (last_group_ == object.group && last_cache_ == &cache) return;
    last_group_ = object.group;
    caches_[object.group] = last_cache_ = &cache;
  }

  void ForgetPage() { piece_page_ = 0; }  // The machine has run on.

  template <typename Visit>
  void ForEachPiece(const ScanObject& object, Visit visit) {
    using Place = WordSource::Place;
    const auto read_descriptors = [&](uint64_t pfn, uint64_t frames) {
      const uint64_t page = walk_.page_layout().PfnToPage(pfn).value_or(0);
      Read(page, frames * walk_.page_layout().struct_page_size,
           {Place::kDescriptor, page, nullptr, nullptr, &object}, visit);
    };
    if (object.kind == ScanKind::kSlab) {
      const LiveCache* cache = CacheOf(object);
      Read(object.address, object.size, {Place::kSlab, object.address, cache, nullptr, &object},
           visit);
      if (cache == nullptr) read_descriptors(memory_.PhysicalOf(object.address) / page_bytes_, 1);
    } else if (object.kind == ScanKind::kPage) {
      const uint64_t address = memory_.AddressOf(object.address);
      Read(address, object.size * page_bytes_, {Place::kPages, address, nullptr, nullptr, &object},
           visit);
      read_descriptors(object.address, object.size);
    } else if (const LiveArea* area =
                   object.kind == ScanKind::kVmalloc ? areas_.At(object.address) : nullptr) {
      areas_.ForEachFrame(*area, [&](uint64_t pfn, uint64_t address) {
        Read(memory_.AddressOf(pfn), page_bytes_, {Place::kArea, address, nullptr, area, &object},
             visit);
      });
    }
  }

 private:
  const LiveCache* CacheOf(const ScanObject& object) {
    if (last_group_ == object.group && last_cache_ != nullptr) return last_cache_;
    const auto found = caches_.find(object.group);
    last_group_ = object.group;
    return last_cache_ = found != caches_.end() ? found->second : nullptr;
  }

  template <typename Visit>
  void Read(uint64_t from, uint64_t bytes, WordSource source, Visit& visit) {
    for (uint64_t done = 0; done < bytes;) {
      const uint64_t count = std::min<uint64_t>(bytes - done, 8 * piece_.size());
      const std::span<const uint64_t> words = walk_.InHand(from + done, count);
      visit(words.empty() ? ReadAgain(from + done, count) : words, source);
      done += count;
      source.address += count;
    }
  }

  // The links of a list mostly lead to a neighbour, so the rest of a page is kept for them.
  std::span<const uint64_t> ReadAgain(uint64_t address, uint64_t bytes) {
    const uint64_t page = address & -page_bytes_;
    const bool is_small = address + bytes <= page + page_bytes_;
    const uint64_t first = is_small ? page : address;
    if (!is_small || piece_page_ != page) {
      memory_.Read(first, std::span(piece_).first(
                              static_cast<size_t>((is_small ? page_bytes_ : bytes) / 8)));
      piece_page_ = is_small ? page : 0;
    }
    return std::span(piece_).subspan(static_cast<size_t>((address - first) / 8),
                                     static_cast<size_t>(bytes / 8));
  }

  const KernelMemory& memory_;
  const MemoryWalk& walk_;
  const AreaMap& areas_;
  uint64_t page_bytes_;
  boost::unordered_flat_map<uint32_t, const LiveCache*> caches_;  // By group.
  uint32_t last_group_ = 0;
  const LiveCache* last_cache_ = nullptr;
  std::vector<uint64_t> piece_;
  uint64_t piece_page_ = 0;  // If that holds one page.
};

}  // namespace kmem
