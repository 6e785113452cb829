#include "kmem/cli/redact/data_map.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace kmem {
namespace {

// No kernel has data there, so nobody takes these for real addresses.
constexpr uint64_t kNewPagesBase = uint64_t{1} << 60;
constexpr uint64_t kNewPagesBytes = uint64_t{1} << 60;
constexpr uint64_t kNewPointersBase = uint64_t{1} << 62;
constexpr uint64_t kNewFrames = uint64_t{1} << (61 - Sampling::kFrameShift);
constexpr uint64_t kMostPfns = uint64_t{1} << 40;

uint64_t LowestBitOf(uint64_t value) { return value & (~value + 1); }

}  // namespace

uint32_t SampleBitsOf(const Recording& recording) {
  const Carried carried = recording.carried.value_or(Carried());
  return std::max({recording.sampling.value_or(Sampling()).bits, carried.slab_bits,
                   carried.page_bits, carried.vmalloc_bits, carried.percpu_bits});
}

DataMap::DataMap(std::string name, const Recording& recording,
                 const std::optional<PageLayout>& layout)
    : name_(std::move(name)), old_layout_(layout), sample_bits_(SampleBitsOf(recording)) {
  if (recording.carried) seed_ = recording.carried->seed;
  if (recording.sampling) {
    seeds_differ_ = recording.carried && seed_ != recording.sampling->seed;
    seed_ = recording.sampling->seed;
  }
  if (!layout) return;
  // The old ranges go too: one that reaches to the top of memory has the base in its count.
  const uint64_t size = std::max<uint64_t>(layout->struct_page_size, 1);
  new_layout_ = {
      size, "redacted", {{0, std::min(kMostPfns, kNewPagesBytes / size), kNewPagesBase}}};
}

uint64_t DataMap::MapPointer(uint64_t pointer) {
  const uint64_t frame = pointer >> Sampling::kFrameShift;
  if (frame == 0) return pointer;  // A failure, or a request of no bytes.
  uint64_t& mapped = frames_[frame];
  if (mapped == 0) mapped = NewFrame(frame);
  return kNewPointersBase + (mapped << Sampling::kFrameShift) +
         (pointer - (frame << Sampling::kFrameShift));
}

uint64_t DataMap::MapPage(uint64_t page) {
  std::optional<uint64_t> mapped;
  if (old_layout_ && new_layout_ && page != 0) {
    if (const auto pfn = old_layout_->PageToPfn(page)) mapped = new_layout_->PfnToPage(*pfn);
  }
  return mapped ? *mapped : MapPointer(page);
}

uint64_t DataMap::NewFrame(uint64_t frame) const {
  const uint64_t number = frames_.size();
  const uint32_t shift = sample_bits_ == 0 ? 0 : sample_bits_ + Sampling::kFarShift;
  if (number >= kNewFrames >> shift) {
    throw Error(name_ + ": has too many addresses for so thin a sample; redact a part with --time");
  }
  return number << shift | (sample_bits_ == 0 ? 0 : LowBitsOfSameSamples(frame));
}

// A sample of any thinness asks three things of a frame: its alignment, and where its folded number
// has its lowest bit, both overall and from that alignment up. This makes up bits that give the
// same three answers, and so copies no others from the frame.
uint64_t DataMap::LowBitsOfSameSamples(uint64_t frame) const {
  const auto fold = [this](uint64_t bits) {
    return (bits ^ bits >> Sampling::kNearShift ^ bits >> Sampling::kFarShift ^ seed_) &
           ((uint64_t{1} << sample_bits_) - 1);
  };
  const uint32_t order = std::min(static_cast<uint32_t>(std::countr_zero(frame)), sample_bits_);
  const uint64_t folded = fold(frame);
  const uint64_t wanted =
      seeds_differ_ ? folded : LowestBitOf(folded) | LowestBitOf(folded >> order) << order;
  uint64_t bits = order < sample_bits_ ? uint64_t{1} << order : 0;
  const uint32_t first_free = std::min(order + 1, sample_bits_);
  // Each folded bit is settled by the highest of its three. Where the alignment has fixed that one,
  // it has fixed all three, to what they are in the frame.
  for (uint32_t bit = 0; bit < sample_bits_; ++bit) {
    const uint32_t highest = bit + Sampling::kFarShift;
    if (highest >= first_free) bits |= ((fold(bits) ^ wanted) >> bit & 1) << highest;
  }
  return bits;
}

}  // namespace kmem
