#include "kmem/writer/live/segment_keeper.h"

namespace kmem {

void SegmentKeeper::NoteIncident(uint64_t segment) { incidents_.insert(segment); }

// The log and the events are read apart, so an incident's moment may lie in either neighbour.
std::vector<uint64_t> SegmentKeeper::TakeSurplus(uint64_t count) {
  std::vector<uint64_t> surplus;
  for (; count - next_ > newest_; ++next_) {
    std::erase_if(incidents_, [&](uint64_t segment) { return segment + 1 < next_; });
    const bool is_near = !incidents_.empty() && *incidents_.begin() <= next_ + 1;
    (is_near ? spared_ : surplus).push_back(next_);
    if (spared_.size() <= most_of_incidents_) continue;
    // The first incident often explains the others, so the older half stays.
    const auto middle = spared_.begin() + static_cast<std::ptrdiff_t>(most_of_incidents_ / 2);
    surplus.push_back(*middle);
    spared_.erase(middle);
  }
  removed_ += surplus.size();
  return surplus;
}

}  // namespace kmem
