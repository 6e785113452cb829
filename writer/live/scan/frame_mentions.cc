#include "kmem/writer/live/scan/frame_mentions.h"

#include <algorithm>
#include <bit>
#include <cmath>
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
  const std::span<ScanObject> blocks = objects.of(ScanKind::kPage);
  asks_of_frames_ = std::any_of(blocks.begin(), blocks.end(), [](const ScanObject& block) {
    return block.state == ScanState::kUnreferenced;
  });
  for (std::vector<bool>& bits : bits_) bits.resize(static_cast<size_t>(index_mask_ + 1));
}

void FrameMentions::NotePhysical(uint64_t physical) {
  if (physical % 8 != 0 || physical >> page_shift_ >= end_pfn_) return;
  if (physical % memory_.page_bytes() == 0) Set(kPhysical, physical >> page_shift_);
  const uint64_t address = memory_.AddressOf(0) + physical;
  ScanObject* object = sieve_.MayHold(address) ? objects_.Find(ScanKind::kSlab, address) : nullptr;
  if (object != nullptr && object->address == address) object->is_named = true;
}

bool FrameMentions::MayHaveAny(std::span<const uint64_t> words) const {
  if (asks_of_frames_) return true;
  const uint64_t base = memory_.AddressOf(0);
  return std::any_of(words.begin(), words.end(), [&](uint64_t word) {
    // Zeros and the kernel's pointers, which are most words, take one comparison.
    return word - 1 < (uint64_t{0xffff} << 48) - 1 &&
           (sieve_.MayHold(base + word) | sieve_.MayHold(base + (word >> 32)) |
            sieve_.MayHold(base + (word & UINT32_MAX))) != 0;
  });
}

void FrameMentions::Note(uint64_t address, std::span<const uint64_t> words) {
  if (!MayHaveAny(words)) return;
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

// The share of the frames around it, as aligned as it is and not lost themselves, that have a
// mention.
double FrameMentions::ChanceNear(uint64_t pfn, Way way) const {
  constexpr int kNeighbours = 8;
  int seen = 0;
  int mentioned = 0;
  for (uint64_t distance = 1024; seen < kNeighbours && distance < end_pfn_;
       distance += std::bit_floor(distance / 8 + 1024)) {
    for (const uint64_t other : {pfn + distance, pfn - distance}) {
      const ScanObject* object = objects_.Find(ScanKind::kPage, other);
      if (other >= end_pfn_ || (object != nullptr && object->state == ScanState::kUnreferenced))
        continue;
      ++seen;
      mentioned += Has(way, other) ? 1 : 0;
    }
  }
  return seen != 0 ? static_cast<double>(mentioned) / seen : 0;
}

bool FrameMentions::Mentions(const ScanObject& object, Way way) const {
  return object.kind == ScanKind::kPage ? Has(way, object.address)
                                        : way == kPhysical && object.is_named;
}

void FrameMentions::ForEachMentioned(const std::function<void(ScanObject&)>& visit) const {
  constexpr double kObjectsForChance = 64;
  constexpr std::array kAll = {kWideNumber, kNarrowNumber, kPhysical, kMapped};
  struct Group {
    double objects = 0;
    std::array<double, kWays> mentioned{};
    std::array<double, kWays> chances{};  // Summed over its first objects.
  };
  std::map<uint32_t, Group> groups;
  for (const ScanObject& object : objects_.all()) {
    if (object.state != ScanState::kUnreferenced) continue;
    Group& group = groups[object.group];
    const bool asks_chance = ++group.objects <= kObjectsForChance && object.kind == ScanKind::kPage;
    for (const Way way : kAll) {
      group.mentioned[way] += Mentions(object, way) ? 1 : 0;
      if (asks_chance) group.chances[way] += ChanceNear(object.address, way);
    }
  }
  for (ScanObject& object : objects_.all()) {
    if (object.state != ScanState::kUnreferenced) continue;
    const Group& group = groups[object.group];
    const auto counts = [&](Way way) {
      const double share = group.mentioned[way] / group.objects;
      const double chance = group.chances[way] / std::min(group.objects, kObjectsForChance);
      // The rest of nearly all were missed. Of fewer, the others may really be lost.
      return share >= 0.95 ||
             (Mentions(object, way) && share > 0.25 + chance + 1.5 / std::sqrt(group.objects));
    };
    if (std::any_of(kAll.begin(), kAll.end(), counts)) visit(object);
  }
}

}  // namespace kmem
