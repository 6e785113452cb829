#include "kmem/analysis/lifetimes/ledger.h"

#include <algorithm>

namespace kmem {
namespace {

uint64_t SaturatingProduct(uint64_t a, uint64_t b) {
  uint64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

Amounts AmountsOfAllocations(uint64_t count, const Origin& origin) {
  return {.allocations = count,
          .bytes_requested = SaturatingProduct(count, origin.bytes_requested),
          .bytes_allocated = SaturatingProduct(count, origin.bytes_allocated),
          .bytes_wasted = SaturatingProduct(count, origin.bytes_wasted())};
}

}  // namespace

EntryId Ledger::Intern(const EntryKey& key, const Origin& origin) {
  const uint64_t hash = MixHash(MixHash(IndexOf(key.ownership.owner),
                                        uint64_t{IndexOf(key.origin)} << 32 | IndexOf(key.stack)),
                                uint64_t{IndexOf(key.task)} << 32 | key.cpu);
  const auto fresh = static_cast<uint32_t>(entries_.size());
  const uint32_t index =
      index_.Intern(hash, fresh, [&](uint32_t known) { return entries_[known].key == key; });
  if (index == kMostEntries) {
    throw Error(
        "the allocations fall into more than 33 million groups; name fewer dimensions with --by, "
        "or choose a part with --time");
  }
  if (index == fresh) entries_.push_back({key, &origin});
  return EntryId{index};
}

Amounts Ledger::amounts(EntryId id) const {
  const auto& [key, origin, counts] = entries_[IndexOf(id)];
  Amounts amounts = AmountsOfAllocations(counts.allocations, *origin);
  amounts.frees = counts.frees;
  amounts.inferred_frees = counts.inferred_frees;
  amounts.outstanding = counts.allocations - counts.frees - counts.inferred_frees;
  amounts.pingpong = counts.pingpong;
  if (InfoOf(origin->kind).in_page_frames) {
    // The entry of a failure may have any order.
    const uint64_t page_bytes = origin->bytes_allocated >> std::min(origin->order, 63U);
    amounts.bytes_outstanding = amounts.bytes_allocated - counts.pages_freed * page_bytes;
  } else {
    amounts.bytes_outstanding = SaturatingProduct(amounts.outstanding, origin->bytes_allocated);
  }
  amounts.bytes_freed = amounts.bytes_allocated - amounts.bytes_outstanding;
  return amounts;
}

Amounts Ledger::outstanding_amounts(EntryId id) const {
  const Amounts all = amounts(id);
  Amounts left = AmountsOfAllocations(all.outstanding, origin(id));
  left.outstanding = all.outstanding;
  left.bytes_allocated = left.bytes_outstanding = all.bytes_outstanding;
  return left;
}

}  // namespace kmem
