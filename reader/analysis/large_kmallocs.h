#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <set>

#include "kmem/reader/analysis/shape_plan.h"

namespace kmem {

// Since Linux 6.11 a kmalloc that bypasses the slabs fires in the allocator and again in its
// caller. Only the second names the caller, so this looks ahead to tell the engine which to skip.
// Events are known by their position in the replay.
class LargeKmallocs {
 public:
  // Give each batch once, in order. Events before `first_unapplied` are past skipping, so of a
  // pair that starts there the second is skipped.
  void Scan(const Batch& batch, ShapePlanner& planner, uint64_t first_unapplied);
  uint64_t scanned() const { return scanned_; }

  // Ask in order of position.
  bool IsRepeat(uint64_t position);

 private:
  struct FirstReport {
    uint64_t position = 0;
    Task task;
    uint64_t call_site = 0;
    uint64_t bytes = 0;
  };

  uint64_t scanned_ = 0;
  boost::unordered_flat_map<uint64_t, FirstReport> unpaired_;  // By pointer.
  std::set<uint64_t> repeats_;
};

}  // namespace kmem
