#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace kmem {

// Tells quickly of most words that they point to no object. It may say yes to any. Every word of
// the kernel's memory goes through it, so it has a whole byte for 4 KiB of addresses, and no hash.
class AddressSieve {
 public:
  // Up to 32 GiB, no two frames of RAM share a byte.
  explicit AddressSieve(uint64_t ram_bytes)
      : marks_(static_cast<size_t>(
            std::clamp<uint64_t>(std::bit_ceil(ram_bytes >> kShift), 1 << 18, 1 << 23))),
        mask_(marks_.size() - 1) {}

  void Add(uint64_t address, uint64_t bytes) {
    for (uint64_t frame = address >> kShift; frame <= (address + bytes - 1) >> kShift; ++frame) {
      marks_[static_cast<size_t>(frame & mask_)] = 1;
    }
  }

  uint8_t MayHold(uint64_t address) const {
    return marks_[static_cast<size_t>(address >> kShift & mask_)];
  }

  // How many of the first words point to none. The count may be up to seven short.
  size_t CountClear(std::span<const uint64_t> words) const {
    const uint64_t* at = words.data();
    for (const uint64_t* end = at + words.size() / 8 * 8; at != end; at += 8) {
      if ((MayHold(at[0]) | MayHold(at[1]) | MayHold(at[2]) | MayHold(at[3]) | MayHold(at[4]) |
           MayHold(at[5]) | MayHold(at[6]) | MayHold(at[7])) != 0) {
        break;
      }
    }
    return static_cast<size_t>(at - words.data());
  }

  // Gives each word that may point to one, by reference.
  template <typename Visit>
  void Sift(std::span<const uint64_t> words, Visit visit) const {
    for (size_t i = CountClear(words); i < words.size(); i += CountClear(words.subspan(i))) {
      for (const size_t end = std::min(i + 8, words.size()); i < end; ++i) {
        if (MayHold(words[i]) != 0 && words[i] != 0) visit(words[i]);
      }
    }
  }

  bool MayHoldAny(std::span<const uint64_t> words) const {
    const std::span rest = words.subspan(CountClear(words));
    return std::any_of(rest.begin(), rest.end(),
                       [this](uint64_t word) { return MayHold(word) != 0 && word != 0; });
  }

 private:
  static constexpr unsigned kShift = 12;

  std::vector<uint8_t> marks_;
  uint64_t mask_;
};

}  // namespace kmem
