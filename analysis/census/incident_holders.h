#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kmem/analysis/census/incident.h"

namespace kmem {

// Says what held the memory. Each Say appends to the incident's reasons.
class IncidentHolders {
 public:
  explicit IncidentHolders(Incident& incident);

  // The machine's memory, or 0 if the report does not allow a whole balance sheet. For a report
  // that is cut before its totals, it is the sum of the zones.
  uint64_t whole_bytes() const { return whole_; }

  // Names the largest holder if it has more than `least_bytes`, and others that stand out. Returns
  // the cause that it stands for.
  const char* SayLargest(uint64_t least_bytes);
  void SayLargestTask();
  void SayCgroupUse();

 private:
  void Say(std::string_view reason, std::string message);
  void SayMoreOf(std::string_view holder);

  Incident& incident_;
  uint64_t whole_ = 0;
};

}  // namespace kmem
