#include "kmem/analysis/lifetimes/sample_spread.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace kmem {
namespace {

constexpr double kSpreadZ = 1.96;

}  // namespace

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

// Rows with no weighed allocation are not exact for that: the sample may have missed all others.
uint64_t SampleSpread::ErrorOfUnseen(const Ledger& ledger, std::span<const EntryId> entries) const {
  uint64_t unit = 0;
  for (const EntryId id : entries) {
    const Origin& origin = ledger.origin(id);
    const uint32_t order = InfoOf(origin.kind).in_page_frames ? origin.order : 0;
    if (order >= bits_[origin.kind]) continue;
    unit = std::max(unit, ((uint64_t{1} << bits_[origin.kind]) - (uint64_t{1} << order))
                              << Sampling::kFrameShift);
  }
  return static_cast<uint64_t>(kSpreadZ * kSpreadZ * static_cast<double>(unit));
}

// The Horvitz-Thompson variance, as if frames were drawn one by one. The second term makes it the
// upper side of a score interval, which still covers the truth when the frames are few.
uint64_t SampleSpread::ErrorOf(const Ledger& ledger, std::span<const EntryId> entries,
                               Measure measure) const {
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
  if (all == 0) return ErrorOfUnseen(ledger, entries);
  const double unit = variance / all;
  const double error = kSpreadZ * std::sqrt(variance + kSpreadZ * kSpreadZ * unit * unit / 4) +
                       kSpreadZ * kSpreadZ / 2 * unit;
  return static_cast<uint64_t>(std::min(error, 1e18));
}

}  // namespace kmem
