#pragma once

#include <bit>
#include <cstdint>
#include <vector>

namespace kmem {

// Some of a chunk's events, by position. Going through the bits is the cheapest way to sort them.
class PositionSet {
 public:
  void Reset(size_t events) { words_.assign(events / 64 + 1, 0); }

  // Takes no branch on `if_so`.
  void Add(uint32_t position, bool if_so = true) {
    words_[position / 64] |= static_cast<uint64_t>(if_so) << position % 64;
  }

  size_t size() const {
    size_t count = 0;
    for (const uint64_t word : words_) count += static_cast<size_t>(std::popcount(word));
    return count;
  }

  template <typename Visit>
  void ForEach(Visit visit) const {
    size_t first = 0;
    for (uint64_t bits : words_) {
      for (; bits != 0; bits &= bits - 1)
        visit(first + static_cast<size_t>(std::countr_zero(bits)));
      first += 64;
    }
  }

 private:
  std::vector<uint64_t> words_;
};

}  // namespace kmem
