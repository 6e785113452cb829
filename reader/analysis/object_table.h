#pragma once

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "kmem/reader/analysis/lifetime.h"

namespace kmem {

// Outstanding allocations by address, which must not be 0. Nearly every event looks one up, so
// this is a plain open-addressed table whose entry is the allocation itself. It is in shards so
// that growing never needs much more memory than the table already has.
class ObjectTable {
 public:
  // The entry for `address`, or else the vacant one (address 0) where it belongs. After filling a
  // vacant one, call Filled.
  [[gnu::always_inline]] Allocation& Slot(uint64_t address) {
    const uint64_t hash = Hash(address);
    Shard& shard = shards_[hash >> kShardShift];
    size_t at = shard.Home(hash);
    while (shard.slots[at].address != address && shard.slots[at].address != 0) at = shard.After(at);
    return shard.slots[at];
  }

  // GCC drops a call to a function that only prefetches, unless it is inlined first.
  [[gnu::always_inline]] void Prefetch(uint64_t address) const {
    const uint64_t hash = Hash(address);
    const Shard& shard = shards_[hash >> kShardShift];
    __builtin_prefetch(&shard.slots[shard.Home(hash)]);
  }

  void Filled(uint64_t address) {
    Shard& shard = shards_[Hash(address) >> kShardShift];
    if (++shard.used > shard.most_used) Grow(shard);
  }

  // Later entries move up into the hole, so that no lookup passes a vacant slot.
  [[gnu::always_inline]] void Erase(Allocation& entry) {
    Shard& shard = shards_[Hash(entry.address) >> kShardShift];
    --shard.used;
    auto hole = static_cast<size_t>(&entry - shard.slots.data());
    for (size_t at = shard.After(hole); shard.slots[at].address != 0; at = shard.After(at)) {
      const size_t home = shard.Home(Hash(shard.slots[at].address));
      if (hole < at ? home > hole && home <= at : home > hole || home <= at) continue;
      shard.slots[hole] = shard.slots[at];
      hole = at;
    }
    shard.slots[hole].address = 0;
  }

  template <typename Visit>
  void ForEach(Visit visit) const {
    for (const Shard& shard : shards_) {
      for (const Allocation& entry : shard.slots) {
        if (entry.address != 0) visit(entry);
      }
    }
  }

 private:
  static constexpr int kShardShift = 60;

  struct Shard {
    std::vector<Allocation> slots = std::vector<Allocation>(64);
    size_t size = 64;  // Of slots, without its arithmetic.
    size_t used = 0;
    size_t most_used = 16;

    size_t Home(uint64_t hash) const {
      return static_cast<size_t>(((hash >> (kShardShift - 32)) & 0xffffffff) * size >> 32);
    }
    size_t After(size_t at) const { return at + 1 == size ? 0 : at + 1; }
  };

  static uint64_t Hash(uint64_t address) { return (address ^ address >> 17) * 0x9e3779b97f4a7c15; }

  // Small shards stay sparse, for speed. Large ones stay over half full, which keeps an
  // outstanding object under 64 bytes.
  [[gnu::noinline]] void Grow(Shard& shard) {
    constexpr size_t kSparseSlots = size_t{1} << 14;
    const size_t size =
        shard.slots.size() < kSparseSlots ? 2 * shard.slots.size() : shard.slots.size() / 5 * 7;
    const std::vector<Allocation> old = std::exchange(shard.slots, std::vector<Allocation>(size));
    shard.size = size;
    shard.most_used = size < kSparseSlots ? size / 4 : size / 4 * 3;
    for (const Allocation& entry : old) {
      if (entry.address != 0) Slot(entry.address) = entry;
    }
  }

  std::array<Shard, size_t{1} << (64 - kShardShift)> shards_;
};

}  // namespace kmem
