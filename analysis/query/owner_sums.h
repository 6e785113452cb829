#pragma once

#include <map>
#include <vector>

#include "kmem/analysis/query/rollup.h"

namespace kmem {

// What one owner has of every kind.
struct OwnerSum {
  Amounts all;
  Amounts own;  // The part that can leak: neither of the next two.
  uint64_t bytes_reclaimable = 0;
  uint64_t bytes_process = 0;
  PerKind<Amounts> own_by_kind;
  KindSet kinds = KindSet::None();  // Those of which something is outstanding.
  std::vector<EntryId> own_entries;
  std::vector<EntryId> entries;  // Those of `all`.
  uint64_t own_error = 0;        // As Ledger::ErrorOf, of the outstanding bytes.
};

// The ledger of a replay with Details::owner and Details::cache, by owner. Pages that hold objects
// of a kind in `recorded` are left to those, so that no byte counts twice.
std::map<KeyPart, OwnerSum> SumByOwner(const Ledger& ledger, const Catalog& catalog,
                                       const Target& target, Naming& naming, KindSet recorded,
                                       const EntryAmounts& amounts = nullptr);

// "function [module]", for people.
std::string OwnerLabel(const KeyPart& owner);

}  // namespace kmem
