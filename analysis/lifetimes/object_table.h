#pragma once

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "kmem/analysis/lifetimes/lifetime.h"

namespace kmem {

// Outstanding allocations by address, which must not be 0. Most events look one up, so this is an
// open-addressed table whose entry is the allocation itself, three to a cache line. It is in
// shards so that growing never needs much more memory than the table already has.
class ObjectTable {
  static constexpr size_t kPerBucket = 3;

  // An entry's id takes 25 bits and its CPU 17, which is what makes the third one fit.
  class alignas(64) Bucket {
   public:
    // The slot that has the address, if any does.
    size_t Likeliest(uint64_t address) const {
      return addresses_[2] == address ? 2 : static_cast<size_t>(addresses_[1] == address);
    }
    uint64_t address(size_t slot) const { return addresses_[slot]; }
    void Clear(size_t slot) { addresses_[slot] = 0; }

    Allocation Get(size_t slot) const {
      const uint32_t high = cpu_highs_ >> (kHighBits * slot) & kHighMask;
      return {addresses_[slot], times_ns_[slot], EntryId{entries_[slot] >> kLowBits},
              (high << kLowBits | (entries_[slot] & kLowMask)) - 1};
    }
    void Set(size_t slot, const Allocation& allocation) {
      const uint32_t cpu = allocation.cpu + 1;  // The unknown CPU wraps around to 0.
      addresses_[slot] = allocation.address;
      times_ns_[slot] = allocation.time_ns;
      entries_[slot] = IndexOf(allocation.entry) << kLowBits | (cpu & kLowMask);
      cpu_highs_ &= ~(kHighMask << (kHighBits * slot));
      cpu_highs_ |= (cpu >> kLowBits & kHighMask) << (kHighBits * slot);
    }

   private:
    static constexpr uint32_t kLowBits = 7;
    static constexpr uint32_t kHighBits = 10;
    static constexpr uint32_t kLowMask = (1U << kLowBits) - 1;
    static constexpr uint32_t kHighMask = (1U << kHighBits) - 1;
    static_assert(Ledger::kMostEntries <= UINT32_MAX >> kLowBits);

    std::array<uint64_t, kPerBucket> addresses_{};
    std::array<uint64_t, kPerBucket> times_ns_{};
    std::array<uint32_t, kPerBucket> entries_{};
    uint32_t cpu_highs_ = 0;
  };

  struct alignas(64) Shard {
    Shard() : Shard(16) {}
    explicit Shard(size_t count);

    size_t Home(uint64_t hash) const {
      return static_cast<size_t>(((hash >> (kShardShift - 32)) & 0xffffffff) * passed.size() >> 32);
    }
    size_t After(size_t at) const { return at + 1 == passed.size() ? 0 : at + 1; }
    bool Holds(size_t at, uint64_t address) const {
      return buckets[at].address(buckets[at].Likeliest(address)) == address;
    }

    template <typename Visit>
    void ForEach(Visit& visit) const {
      for (const Bucket& bucket : buckets) {
        for (size_t slot = 0; slot < kPerBucket; ++slot) {
          if (bucket.address(slot) != 0) visit(bucket.Get(slot));
        }
      }
    }

    size_t FindBeyond(size_t home, uint64_t address) const;  // `home` if it is nowhere.
    void Insert(size_t home, const Allocation& allocation);
    void ForgetPassing(size_t home, size_t at);
    void Grow(size_t number);

    std::vector<Bucket> buckets;
    std::vector<uint8_t> passed;  // By bucket: the entries that found it full and lie further on.
    size_t room;                  // Entries until it grows.
    size_t capacity = room;
  };

 public:
  // Where an address belongs. It lasts until the table next changes.
  class Place {
   public:
    bool found() const { return found_; }
    Allocation Get() const { return shard_->buckets[at_].Get(slot_); }

    // Adds the allocation, which has this address, or replaces the one that was found.
    [[gnu::always_inline]] void Put(const Allocation& allocation) const {
      if (found_) return shard_->buckets[at_].Set(slot_, allocation);
      shard_->Insert(home_, allocation);
    }

    [[gnu::always_inline]] void Erase() const {
      ++shard_->room;
      shard_->buckets[at_].Clear(slot_);
      if (at_ != home_) shard_->ForgetPassing(home_, at_);
    }

   private:
    friend ObjectTable;
    Shard* shard_ = nullptr;
    size_t home_ = 0;
    size_t at_ = 0;
    size_t slot_ = 0;
    bool found_ = false;
  };

  [[gnu::always_inline]] Place Find(uint64_t address) {
    const uint64_t hash = Hash(address);
    const auto number = static_cast<size_t>(hash >> kShardShift);
    Place place;
    Shard& shard = *(place.shard_ = &shards_[number]);
    if (shard.room == 0) [[unlikely]] {
      shard.Grow(number);
    }
    place.at_ = place.home_ = shard.Home(hash);
    if (shard.passed[place.home_] != 0 && !shard.Holds(place.home_, address)) [[unlikely]] {
      place.at_ = shard.FindBeyond(place.home_, address);
    }
    const Bucket& bucket = shard.buckets[place.at_];
    place.slot_ = bucket.Likeliest(address);
    place.found_ = bucket.address(place.slot_) == address;
    return place;
  }

  // GCC drops a call to a function that only prefetches, unless it is inlined first.
  [[gnu::always_inline]] void Prefetch(uint64_t address) const {
    const uint64_t hash = Hash(address);
    const Shard& shard = shards_[hash >> kShardShift];
    const size_t home = shard.Home(hash);
    __builtin_prefetch(&shard.buckets[home]);
    __builtin_prefetch(&shard.passed[home]);
  }

  size_t size() const {
    size_t count = 0;
    for (const Shard& shard : shards_) count += shard.capacity - shard.room;
    return count;
  }

  template <typename Visit>
  void ForEach(Visit visit) const {
    for (const Shard& shard : shards_) shard.ForEach(visit);
  }
  // The same, but it gives back its memory as it goes, and is empty afterwards.
  template <typename Visit>
  void Drain(Visit visit) {
    for (Shard& shard : shards_) std::exchange(shard, {}).ForEach(visit);
  }

 private:
  static constexpr int kShardShift = 59;
  static constexpr size_t kShards = size_t{1} << (64 - kShardShift);

  static uint64_t Hash(uint64_t address) { return (address ^ address >> 17) * 0x9e3779b97f4a7c15; }

  std::array<Shard, kShards> shards_{};
};

inline void ObjectTable::Shard::Insert(size_t home, const Allocation& allocation) {
  // A count that gets to its largest stays, which only makes lookups go further than they must.
  size_t at = home;
  for (; !Holds(at, 0); at = After(at)) {
    if (passed[at] != UINT8_MAX) ++passed[at];
  }
  buckets[at].Set(buckets[at].Likeliest(0), allocation);
  --room;
}

}  // namespace kmem
