#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kmem/analysis/lifetimes/amounts.h"
#include "kmem/analysis/lifetimes/ownership.h"
#include "kmem/format/intern_table.h"

namespace kmem {

// What a replay must find out about each allocation besides its origin. Each costs time.
struct Details {
  bool stack = false;
  bool task = false;
  bool cpu = false;
  bool cache = false;  // Its merged names, and what slabinfo tells of a cache that no event names.
  bool owner = false;
  bool cgroup = false;  // `task` tells that too.

  void Add(const Details& more) {
    *this = {stack || more.stack, task || more.task,   cpu || more.cpu,
             cache || more.cache, owner || more.owner, cgroup || more.cgroup};
  }
};

// The allocations of one entry. What Details did not ask for keeps its default.
struct EntryKey {
  OriginId origin{};
  StackId stack = StackId::kNone;
  TaskId task = TaskId::kUnknown;
  uint32_t cpu = kUnknownCpu;
  Ownership ownership;
  // Keeps apart what is otherwise alike. In a capture's replay it is 0 or kCarried.
  uint32_t mark = 0;
  static constexpr uint32_t kCarried = 1;  // From before the first segment.

  bool operator==(const EntryKey&) const = default;
};

enum class Measure : uint8_t { kAllocated, kOutstanding };
class SampleSpread;
struct ScanTally;

// What became of the allocations of each origin. The engine fills it once, and views sum it.
class Ledger {
 public:
  static constexpr uint32_t kMostEntries = (uint32_t{1} << 25) - 1;

  // All that an event changes. Bytes follow from these and the origin's sizes.
  struct Counts {
    uint64_t allocations = 0;
    uint64_t frees = 0;
    uint64_t inferred_frees = 0;
    uint64_t pingpong = 0;
    uint64_t pages_freed = 0;
  };

  // `origin` is that of `key`, and must outlive the ledger. Throws Error past kMostEntries.
  EntryId Intern(const EntryKey& key, const Origin& origin);

  IdRange<EntryId> ids() const { return {entries_.size()}; }
  const EntryKey& key(EntryId id) const { return entries_[IndexOf(id)].key; }
  const Origin& origin(EntryId id) const { return *entries_[IndexOf(id)].origin; }
  Counts& counts(EntryId id) { return entries_[IndexOf(id)].counts; }

  Amounts amounts(EntryId id) const;
  // As if nothing had been allocated but what is outstanding.
  Amounts outstanding_amounts(EntryId id) const;

  // Whether some amounts may be scaled up from a sample.
  bool has_estimates() const { return spread != nullptr; }
  // Half the width of a 95% interval for those entries' bytes together; 0 if they are exact.
  uint64_t ErrorOf(std::span<const EntryId> entries, Measure measure) const;
  uint64_t ErrorOf(Kind kind, Measure measure) const;  // Without what was carried.

  std::shared_ptr<SampleSpread> spread;
  std::shared_ptr<const ScanTally> scan;  // Null unless the replay reached one.

 private:
  struct Entry {
    EntryKey key;
    const Origin* origin = nullptr;
    Counts counts;
  };

  std::vector<Entry> entries_;
  InternTable index_;
};

}  // namespace kmem
