#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "kmem/analysis/lifetimes/ids.h"

namespace kmem {

// What a scan of the target's memory found of some allocations. The rest of those that are
// outstanding are unknown.
struct ScanCounts {
  uint64_t freed = 0;
  uint64_t referenced = 0;
  uint64_t unreferenced = 0;
  uint64_t bytes_unreferenced = 0;

  // Whether the allocator has said of nearly all that they are not gone.
  bool Confirms(uint64_t outstanding) const {
    return (referenced + unreferenced) * 10 > outstanding * 9;
  }
};

// A Referrer, with the owner of its holder.
struct ReferrerName {
  std::string place;
  std::string name;
  std::string module;
  SiteId owner = SiteId::kUnknown;

  auto operator<=>(const ReferrerName&) const = default;
};

struct ScanTally {
  ById<EntryId, ScanCounts> counts;

  std::map<EntryId, std::map<ReferrerName, uint64_t>> referenced_from;  // How many objects.

  ScanCounts Sum(std::span<const EntryId> entries) const {
    ScanCounts sum;
    for (const EntryId id : entries) {
      const ScanCounts one = counts[id];
      sum.freed += one.freed;
      sum.referenced += one.referenced;
      sum.unreferenced += one.unreferenced;
      sum.bytes_unreferenced += one.bytes_unreferenced;
    }
    return sum;
  }
};

}  // namespace kmem
