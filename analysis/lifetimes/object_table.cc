#include "kmem/analysis/lifetimes/object_table.h"

#include <utility>

namespace kmem {
namespace {

// The table soon reaches 4 MiB, in which most recordings' objects lie sparsely, for speed. Beyond
// that it stays over half full, which keeps an outstanding object under 64 bytes.
constexpr size_t kAmpleBuckets = 4096;

// A count that gets here stays, which only makes lookups go further than they must.
constexpr uint8_t kUncounted = UINT8_MAX;

}  // namespace

ObjectTable::Shard::Shard(size_t count)
    : buckets(count), passed(count), room(count < kAmpleBuckets ? count / 2 : count / 2 * 3) {}

Allocation* ObjectTable::Shard::FindBeyond(size_t home, uint64_t address) {
  for (size_t at = home; passed[at] != 0 && (at = After(at)) != home;) {
    if (Allocation* entry = Match(at, address); entry->address == address) return entry;
  }
  return nullptr;
}

Allocation* ObjectTable::Shard::ClaimBeyond(size_t home) {
  size_t at = home;
  for (; Match(at, 0)->address != 0; at = After(at)) {
    if (passed[at] != kUncounted) ++passed[at];
  }
  return Match(at, 0);
}

void ObjectTable::Shard::ForgetPassing(size_t home, const Allocation* entry) {
  for (size_t at = home;
       entry != &buckets[at].entries.front() && entry != &buckets[at].entries.back();
       at = After(at)) {
    if (passed[at] != kUncounted) --passed[at];
  }
}

void ObjectTable::Shard::Grow() {
  const size_t count = buckets.size();
  const Shard old = std::exchange(*this, Shard(count < kAmpleBuckets ? 8 * count : count / 5 * 7));
  for (const Bucket& bucket : old.buckets) {
    for (const Allocation& entry : bucket.entries) {
      if (entry.address == 0) continue;
      *ClaimBeyond(Home(Hash(entry.address))) = entry;
      --room;
    }
  }
}

}  // namespace kmem
