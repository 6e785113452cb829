#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace kmem {

// Keeps one page frame in each aligned 2^bits, at a place that changes from one such cell to the
// next, and with it whatever covers that frame. More bits keep a part of what fewer do. Section
// 9.1 of spec/FORMAT.md has the reasons.
struct Sampling {
  static constexpr uint32_t kMostBits = 24;
  static constexpr uint32_t kFrameShift = 12;  // For pointers, whatever the size of a page.
  // Each bit of a frame's number is folded with the two that lie so much higher.
  static constexpr uint32_t kNearShift = 3;
  static constexpr uint32_t kFarShift = 7;

  uint32_t bits = 0;  // 0 keeps everything.
  uint64_t seed = 0;

  // A pointer is taken for a block that is as large as its alignment allows.
  static uint32_t OrderOfPointer(uint64_t pointer) {
    const auto zeros = static_cast<uint32_t>(std::countr_zero(pointer));
    return zeros - std::min(zeros, kFrameShift);
  }

  // A block that is kept stands for 2^this of its like.
  uint32_t WeightBits(uint32_t order) const { return bits - std::min(order, bits); }

  bool KeepsBlock(uint64_t frame, uint32_t order) const {
    if (order >= bits) return true;
    const uint64_t folded = frame ^ frame >> kNearShift ^ frame >> kFarShift ^ seed;
    return (folded & ((uint64_t{1} << bits) - 1)) >> order == 0;
  }
  bool KeepsPointer(uint64_t pointer) const {
    return KeepsBlock(pointer >> kFrameShift, OrderOfPointer(pointer));
  }

  bool operator==(const Sampling&) const = default;
};

}  // namespace kmem
