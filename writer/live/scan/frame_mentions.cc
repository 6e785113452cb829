#include "kmem/writer/live/scan/frame_mentions.h"

#include <algorithm>
#include <bit>
#include <map>

namespace kmem {

FrameMentions::FrameMentions(const KernelMemory& memory, ScanObjects& objects,
                             const AddressSieve& sieve)
    : memory_(memory),
      objects_(objects),
      sieve_(sieve),
      end_pfn_(memory.frames().back().end),
      // On a larger machine frames share bits, which only makes more of them unknown.
      index_mask_(std::min(std::bit_ceil(end_pfn_), uint64_t{1} << 24) - 1),
      page_shift_(std::countr_zero(memory.page_bytes())) {
  for (std::vector<bool>& bits : bits_) bits.resize(static_cast<size_t>(index_mask_ + 1));
}

void FrameMentions::NotePhysical(uint64_t physical) {
  if (physical % 8 != 0 || physical >> page_shift_ >= end_pfn_) return;
  if (physical % memory_.page_bytes() == 0) Set(kPhysical, physical >> page_shift_);
  const uint64_t address = memory_.AddressOf(0) + physical;
  ScanObject* object = sieve_.MayHold(address) ? objects_.Find(ScanKind::kSlab, address) : nullptr;
  if (object != nullptr && object->address == address) object->is_named = true;
}

void FrameMentions::Note(uint64_t address, std::span<const uint64_t> words) {
  constexpr uint64_t kEntryAddressBits = (uint64_t{1} << 48) - 1;
  const uint64_t entries = memory_.page_bytes() / 8;
  for (size_t i = 0; i < words.size(); ++i) {
    const uint64_t word = words[i];
    if (word == 0 || word >> 48 == 0xffff) continue;
    if (word % 2 != 0 && word >> 32 != 0) {
      // The direct map has every frame at its own index, or in a large page.
      const uint64_t pfn = (word & kEntryAddressBits) >> page_shift_;
      if (pfn % entries != (address / 8 + i) % entries && pfn % entries != 0) Set(kMapped, pfn);
    }
    Set(kWideNumber, word);
    if (word >> 32 != 0) NotePhysical(word);
    for (const uint64_t half : {word >> 32, word & UINT32_MAX}) {
      Set(kNarrowNumber, half);
      NotePhysical(half);
    }
    // With flags in its low bits, as in a device's table or an upper level of a page table.
    if (word % 2 != 0 && word >> 48 == 0) Set(kPhysical, word >> page_shift_);
  }
}

// A frame that is as likely to be mentioned by chance, and not likely for the same reason.
uint64_t FrameMentions::NeighbourOf(uint64_t pfn) const {
  for (uint64_t distance = 1024;; distance *= 2) {
    for (const uint64_t other : {pfn + distance, pfn - distance}) {
      const ScanObject* object = objects_.Find(ScanKind::kPage, other);
      if (other < end_pfn_ && (object == nullptr || object->state != ScanState::kUnreferenced)) {
        return other;
      }
    }
    if (distance > end_pfn_) return pfn;
  }
}

void FrameMentions::ForEachMentioned(const std::function<void(ScanObject&)>& visit) const {
  struct Group {
    uint64_t objects = 0;
    std::array<uint64_t, kWays> mentioned{};
    std::array<uint64_t, kWays> by_chance{};

    // Nearer to all of them than to what chance gives.
    bool IsMentioned() const {
      for (size_t way = 0; way < kWays; ++way) {
        if (mentioned[way] != 0 && 2 * mentioned[way] >= objects + by_chance[way]) return true;
      }
      return false;
    }
  };
  std::map<uint32_t, Group> groups;
  for (const ScanObject& object : objects_.all()) {
    if (object.state != ScanState::kUnreferenced) continue;
    Group& group = groups[object.group];
    ++group.objects;
    group.mentioned[kPhysical] += object.is_named ? 1 : 0;
    if (object.kind != ScanKind::kPage) continue;
    const uint64_t neighbour = NeighbourOf(object.address);
    for (const Way way : {kWideNumber, kNarrowNumber, kPhysical, kMapped}) {
      group.mentioned[way] += Has(way, object.address) ? 1 : 0;
      group.by_chance[way] += Has(way, neighbour) ? 1 : 0;
    }
  }
  for (ScanObject& object : objects_.all()) {
    if (object.state == ScanState::kUnreferenced && groups[object.group].IsMentioned())
      visit(object);
  }
}

}  // namespace kmem
