#pragma once

#include <cstdint>
#include <set>
#include <vector>

namespace kmem {

// Chooses which segments of a recording go: all but the newest, and those around an incident.
class SegmentKeeper {
 public:
  SegmentKeeper(uint64_t newest, uint64_t most_of_incidents)
      : newest_(newest), most_of_incidents_(most_of_incidents) {}

  void NoteIncident(uint64_t segment);
  // Those to remove, now that there have been `count`. Each is given once.
  std::vector<uint64_t> TakeSurplus(uint64_t count);
  uint64_t removed() const { return removed_; }

 private:
  uint64_t newest_;
  uint64_t most_of_incidents_;
  uint64_t next_ = 0;  // The oldest that has not been judged.
  uint64_t removed_ = 0;
  std::set<uint64_t> incidents_;  // Of segments that matter to those from `next_` on.
  std::vector<uint64_t> spared_;
};

}  // namespace kmem
