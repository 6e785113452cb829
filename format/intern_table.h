#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace kmem {

inline uint64_t MixHash(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

// Two independent chains halve the wait for the multiplier on long stacks.
template <typename Word>
uint64_t HashWords(uint64_t seed, std::span<const Word> words) {
  uint64_t even = seed;
  uint64_t odd = words.size();
  size_t i = 0;
  for (; i + 1 < words.size(); i += 2) {
    even = MixHash(even, static_cast<uint64_t>(words[i]));
    odd = MixHash(odd, static_cast<uint64_t>(words[i + 1]));
  }
  if (i < words.size()) even = MixHash(even, static_cast<uint64_t>(words[i]));
  return MixHash(even, odd << 32 | odd >> 32);
}

// Finds the number of an item that the caller stores, without a copy of the item as a key.
class InternTable {
 public:
  // The number of the item with this hash for which `equals(number)` holds. If there is none,
  // `fresh` becomes that number, and the caller must store the item under it.
  template <typename Equals>
  uint32_t Intern(uint64_t hash, uint32_t fresh, Equals equals) {
    if (2 * used_ >= slots_.size()) Grow();
    const uint32_t tag = static_cast<uint32_t>(hash >> 32) | kUsed;
    const size_t mask = slots_.size() - 1;
    for (size_t at = tag & mask;; at = (at + 1) & mask) {
      Slot& slot = slots_[at];
      if (slot.tag == tag && equals(slot.number)) return slot.number;
      if (slot.tag == 0) {
        slot = {tag, fresh};
        ++used_;
        return fresh;
      }
    }
  }

  void Clear() {
    std::fill(slots_.begin(), slots_.end(), Slot{});
    used_ = 0;
  }

 private:
  static constexpr uint32_t kUsed = uint32_t{1} << 31;

  struct Slot {
    uint32_t tag = 0;
    uint32_t number = 0;
  };

  void Grow() {
    std::vector<Slot> old(std::max<size_t>(256, 2 * slots_.size()));
    old.swap(slots_);
    const size_t mask = slots_.size() - 1;
    for (const Slot& slot : old) {
      if (slot.tag == 0) continue;
      size_t at = slot.tag & mask;
      while (slots_[at].tag != 0) at = (at + 1) & mask;
      slots_[at] = slot;
    }
  }

  std::vector<Slot> slots_;
  size_t used_ = 0;
};

}  // namespace kmem
