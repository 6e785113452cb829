#include "kmem/analysis/lifetimes/object_table.h"

#include <utility>

namespace kmem {
namespace {

// The table soon reaches 2 MiB, in which most recordings' objects lie sparsely, for speed. Beyond
// that a shard is from 70% to 88% full, which keeps an outstanding object under 32 bytes.
constexpr size_t kAmpleBuckets = 1024;

}  // namespace

ObjectTable::Shard::Shard(size_t count)
    : buckets(count),
      passed(count),
      room(count < kAmpleBuckets ? count : count * kPerBucket / 8 * 7) {}

size_t ObjectTable::Shard::FindBeyond(size_t home, uint64_t address) const {
  for (size_t at = home; passed[at] != 0 && (at = After(at)) != home;) {
    if (Holds(at, address)) return at;
  }
  return home;
}

void ObjectTable::Shard::ForgetPassing(size_t home, size_t at) {
  for (size_t passing = home; passing != at; passing = After(passing)) {
    if (passed[passing] != UINT8_MAX) --passed[passing];
  }
}

void ObjectTable::Shard::Grow(size_t number) {
  size_t count = buckets.size() + buckets.size() / 4;
  // Shards of different sizes grow at different times, so they are never all at their emptiest.
  if (buckets.size() < kAmpleBuckets) {
    count = 8 * buckets.size();
    if (count >= kAmpleBuckets) count += count / 4 * number / kShards;
  }
  const Shard old = std::exchange(*this, Shard(count));
  for (const Bucket& bucket : old.buckets) {
    for (size_t slot = 0; slot < kPerBucket; ++slot) {
      if (bucket.address(slot) != 0) Insert(Home(Hash(bucket.address(slot))), bucket.Get(slot));
    }
  }
}

}  // namespace kmem
