#include "kmem/analysis/lifetimes/ledger.h"

#include <algorithm>

#include "kmem/analysis/lifetimes/sample_spread.h"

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
  const uint64_t hash = MixHash(MixHash(uint64_t{key.mark} << 32 | IndexOf(key.ownership.owner),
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
  const Origin* origin = entries_[IndexOf(id)].origin;
  Counts counts = entries_[IndexOf(id)].counts;
  for (uint64_t* count : {&counts.allocations, &counts.frees, &counts.inferred_frees,
                          &counts.pingpong, &counts.pages_freed}) {
    *count <<= origin->weight_bits;
  }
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

uint64_t Ledger::ErrorOf(std::span<const EntryId> entries, Measure measure) const {
  return spread ? spread->ErrorOf(*this, entries, measure) : 0;
}

uint64_t Ledger::ErrorOf(Kind kind, Measure measure) const {
  std::vector<EntryId> entries;
  for (const EntryId id : ids()) {
    if (origin(id).kind == kind && key(id).mark == 0) entries.push_back(id);
  }
  return ErrorOf(entries, measure);
}

}  // namespace kmem
