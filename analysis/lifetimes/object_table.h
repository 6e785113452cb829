#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "kmem/analysis/lifetimes/lifetime.h"

namespace kmem {

// Outstanding allocations by address, which must not be 0. Nearly every event looks one up, so
// this is an open-addressed table whose entry is the allocation itself, two to a cache line. Most
// lookups then take one line and no branch that depends on where the entry lies. It is in shards
// so that growing never needs much more memory than the table already has.
class ObjectTable {
  struct alignas(64) Bucket {
    std::array<Allocation, 2> entries;
  };

  struct alignas(64) Shard {
    Shard() : Shard(64) {}
    explicit Shard(size_t count);

    size_t Home(uint64_t hash) const {
      return static_cast<size_t>(((hash >> (kShardShift - 32)) & 0xffffffff) * passed.size() >> 32);
    }
    size_t After(size_t at) const { return at + 1 == passed.size() ? 0 : at + 1; }

    [[gnu::always_inline]] Allocation* Match(size_t at, uint64_t address) {
      auto& entries = buckets[at].entries;
      return &entries[static_cast<size_t>(entries[1].address == address)];
    }
    Allocation* FindBeyond(size_t home, uint64_t address);
    Allocation* ClaimBeyond(size_t home);
    void ForgetPassing(size_t home, const Allocation* entry);
    void Grow();

    std::vector<Bucket> buckets;
    std::vector<uint8_t> passed;  // By bucket: the entries that found it full and lie further on.
    size_t room;                  // Entries until it grows.
  };

 public:
  // Where an address belongs. It lasts until the table next changes.
  class Place {
   public:
    Allocation* entry() const { return entry_; }  // Null if the address has none.

    // Makes an entry for an address that has none. The caller sets its address.
    [[gnu::always_inline]] Allocation& Claim() const {
      --shard_->room;
      Allocation* vacant = shard_->Match(home_, 0);
      return vacant->address == 0 ? *vacant : *shard_->ClaimBeyond(home_);
    }

    [[gnu::always_inline]] void Erase() const {
      ++shard_->room;
      entry_->address = 0;
      if (beyond_) shard_->ForgetPassing(home_, entry_);
    }

   private:
    friend ObjectTable;
    Shard* shard_ = nullptr;
    size_t home_ = 0;
    Allocation* entry_ = nullptr;
    bool beyond_ = false;
  };

  [[gnu::always_inline]] Place Find(uint64_t address) {
    const uint64_t hash = Hash(address);
    Place place;
    Shard& shard = *(place.shard_ = &shards_[hash >> kShardShift]);
    if (shard.room == 0) [[unlikely]] {
      shard.Grow();
    }
    place.home_ = shard.Home(hash);
    if (Allocation* entry = shard.Match(place.home_, address); entry->address == address) {
      place.entry_ = entry;
    } else if (shard.passed[place.home_] != 0) [[unlikely]] {
      place.entry_ = shard.FindBeyond(place.home_, address);
      place.beyond_ = true;
    }
    return place;
  }

  // GCC drops a call to a function that only prefetches, unless it is inlined first.
  [[gnu::always_inline]] void Prefetch(uint64_t address) const {
    const uint64_t hash = Hash(address);
    const Shard& shard = shards_[hash >> kShardShift];
    __builtin_prefetch(&shard.buckets[shard.Home(hash)]);
  }

  template <typename Visit>
  void ForEach(Visit visit) const {
    for (const Shard& shard : shards_) {
      for (const Bucket& bucket : shard.buckets) {
        for (const Allocation& entry : bucket.entries) {
          if (entry.address != 0) visit(entry);
        }
      }
    }
  }

 private:
  static constexpr int kShardShift = 60;

  static uint64_t Hash(uint64_t address) { return (address ^ address >> 17) * 0x9e3779b97f4a7c15; }

  std::array<Shard, size_t{1} << (64 - kShardShift)> shards_{};
};

}  // namespace kmem
