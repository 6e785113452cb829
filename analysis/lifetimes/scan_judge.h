#pragma once

#include <functional>
#include <memory>
#include <set>

#include "kmem/analysis/lifetimes/object_table.h"
#include "kmem/analysis/lifetimes/page_table.h"
#include "kmem/analysis/lifetimes/scan_tally.h"
#include "kmem/format/scan.h"

namespace kmem {

// Holds what a scan found against the engine's tables, after the last event.
class ScanJudge {
 public:
  // Hears of what the allocator has back. `pages` is 0 for an object.
  using Ender = std::function<void(const Allocation&, uint32_t pages, bool last)>;

  // All must outlive it. Allocations of the entry `unchosen` are not counted, nor are the states
  // of those after `latest_ns`.
  ScanJudge(PerKind<ObjectTable>& objects, PageTable& pages, const Ledger& ledger, EntryId unchosen,
            uint64_t latest_ns, Ender end);

  void Add(const ScanPart& part);
  std::shared_ptr<const ScanTally> Finish();

 private:
  struct Finding {
    ScanState state = ScanState::kUnreferenced;
    const ReferrerName* referrer = nullptr;
  };

  std::optional<Allocation> HolderOf(ScanKind kind, uint64_t address);
  void End(const Allocation& allocation, uint32_t pages, bool last);
  void Count(const Allocation& allocation, uint32_t pages, const Finding& finding);

  PerKind<ObjectTable>& objects_;
  PageTable& pages_;
  const Ledger& ledger_;
  EntryId unchosen_;
  uint64_t latest_ns_;
  Ender end_;
  std::shared_ptr<ScanTally> tally_ = std::make_shared<ScanTally>();
  std::set<ReferrerName> referrers_;
  // A block may have several pieces, so it is judged last.
  boost::unordered_flat_map<const Allocation*, Finding> blocks_;
};

}  // namespace kmem
