#include "kmem/analysis/lifetimes/sample_spread.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace kmem {

void SampleSpread::Allocate(EntryId entry, uint64_t frame, uint64_t bytes) {
  if (IndexOf(entry) >= frames_.size()) frames_.resize(size_t{IndexOf(entry)} + 1);
  Bytes& sum = frames_[IndexOf(entry)][frame];
  sum.allocated += bytes;
  sum.outstanding += bytes;
}

void SampleSpread::Free(EntryId entry, uint64_t frame, uint64_t bytes) {
  auto& frames = frames_[IndexOf(entry)];
  if ((frames[frame].outstanding -= bytes) == 0 && !keeps_freed_) frames.erase(frame);
}

// The Horvitz-Thompson variance, as if frames were drawn one by one. The second term makes it the
// upper side of a score interval, which still covers the truth when the frames are few.
uint64_t SampleSpread::ErrorOf(const Ledger& ledger, std::span<const EntryId> entries,
                               Measure measure) const {
  constexpr double kZ = 1.96;
  std::map<std::pair<Kind, uint64_t>, double> by_frame;
  for (const EntryId id : entries) {
    if (IndexOf(id) >= frames_.size()) continue;
    const Origin& origin = ledger.origin(id);
    const auto weight = static_cast<double>(origin.weight());
    for (const auto& [frame, sum] : frames_[IndexOf(id)]) {
      const uint64_t bytes = measure == Measure::kAllocated ? sum.allocated : sum.outstanding;
      if (bytes == 0) continue;
      by_frame[{origin.kind, frame}] +=
          static_cast<double>(bytes) * std::sqrt(weight * (weight - 1));
    }
  }
  double all = 0;
  double variance = 0;
  for (const auto& [frame, bytes] : by_frame) {
    all += bytes;
    variance += bytes * bytes;
  }
  if (all == 0) return 0;
  const double unit = variance / all;
  const double error = kZ * std::sqrt(variance + kZ * kZ * unit * unit / 4) + kZ * kZ / 2 * unit;
  return static_cast<uint64_t>(std::min(error, 1e18));
}

}  // namespace kmem
