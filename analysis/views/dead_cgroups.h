#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/report.h"

namespace kmem {

// The outstanding allocations that were charged to cgroups which have been removed since.
class DeadCgroups {
 public:
  explicit DeadCgroups(Replay& replay);

  // If so, the replay needs Details::cgroup and Details::owner.
  bool any() const { return !removed_ns_.empty(); }
  void OnOutstanding(const Allocation& allocation, const Origin& origin, Portion portion);
  Table MakeTable(const Ledger& ledger, const ById<EntryId, uint8_t>& is_suppressed,
                  size_t text_rows) const;

 private:
  struct Held {
    uint64_t objects = 0;
    uint64_t bytes = 0;
  };

  bool KeepsAlive(const Origin& origin) const;

  Replay& replay_;
  bool pages_go_to_parent_ = false;
  std::map<std::string, uint64_t, std::less<>> removed_ns_;  // The last time, by path.
  std::vector<uint64_t> times_ns_;                           // Of those, sorted.
  // By entry, and by how many removals had come before.
  std::map<std::pair<EntryId, size_t>, Held> held_;
};

}  // namespace kmem
