#include "kmem/analysis/query/owner_sums.h"

#include "kmem/analysis/census/account.h"

namespace kmem {
namespace {

MemoryUse UseOfEntry(const Origin& origin, const Ownership& ownership, const Catalog& catalog) {
  if (ownership.use != MemoryUse::kOwn) return ownership.use;
  const Site& owner = catalog.site(ownership.owner);
  if (InfoOf(origin.kind).in_page_frames) {
    // With no caller to go by, the flags tell: the kernel's own pages cannot be moved.
    constexpr int32_t kUnmovable = 0;
    const std::string gfp = origin.gfp.value_or("");
    if (!owner.location.symbol.empty() || owner.Module() || origin.migratetype == kUnmovable ||
        gfp.find("MOVABLE") == std::string::npos) {
      return MemoryUse::kOwn;
    }
    return gfp.find("__GFP_ZERO") != std::string::npos ? MemoryUse::kProcess
                                                       : MemoryUse::kReclaimable;
  }
  if (!origin.cache) return MemoryUse::kOwn;
  // Most of these nodes index the page cache, but a stack tells those of an IDR from them.
  if (*origin.cache == "radix_tree_node" && owner.role == FunctionRole::kOrdinary) {
    return MemoryUse::kOwn;
  }
  return IsReclaimableCache(*origin.cache) == true ? MemoryUse::kReclaimable : MemoryUse::kOwn;
}

}  // namespace

std::map<KeyPart, OwnerSum> SumByOwner(const Ledger& ledger, const Catalog& catalog,
                                       const Target& target, Naming& naming, KindSet recorded,
                                       const EntryAmounts& amounts) {
  std::map<KeyPart, OwnerSum> sums;
  for (const EntryId id : ledger.ids()) {
    const Origin& origin = ledger.origin(id);
    const EntryKey& entry = ledger.key(id);
    const Amounts part = amounts ? amounts(id) : ledger.amounts(id);
    if (part.allocations == 0 || (origin.backs && recorded.Has(*origin.backs))) continue;
    OwnerSum& sum = sums[naming.OfOwner({{origin, catalog, target}, entry, naming})];
    sum.all.Add(part);
    sum.entries.push_back(id);
    if (part.outstanding != 0) sum.kinds.Add(origin.kind);
    const MemoryUse use = UseOfEntry(origin, entry.ownership, catalog);
    if (use == MemoryUse::kReclaimable || use == MemoryUse::kProcess) {
      uint64_t& bytes = use == MemoryUse::kProcess ? sum.bytes_process : sum.bytes_reclaimable;
      bytes = SaturatingSum(bytes, part.bytes_outstanding);
      continue;
    }
    sum.own.Add(part);
    sum.own_by_kind[origin.kind].Add(part);
    sum.own_entries.push_back(id);
  }
  for (auto& [owner, sum] : sums) {
    sum.own_error = ledger.ErrorOf(sum.own_entries, Measure::kOutstanding);
  }
  return sums;
}

std::string OwnerLabel(const KeyPart& owner) {
  return owner.name.value_or("unknown") + (owner.module ? " [" + *owner.module + "]" : "");
}

}  // namespace kmem
