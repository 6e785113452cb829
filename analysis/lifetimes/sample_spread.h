#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <span>
#include <vector>

#include "kmem/analysis/lifetimes/ledger.h"

namespace kmem {

// How a sample's bytes lie over page frames. What shares a frame is kept or dropped together, so
// the error of an estimate follows from the frames, and not from the objects.
class SampleSpread {
 public:
  // Without `keeps_freed` only Measure::kOutstanding holds, and memory follows what is outstanding.
  // `bits` are those of each kind's thinnest sample.
  SampleSpread(bool keeps_freed, const PerKind<uint32_t>& bits)
      : keeps_freed_(keeps_freed), bits_(bits) {}

  // `bytes` are as recorded, and each stands for 2^weight_bits.
  void Allocate(EntryId entry, uint64_t frame, uint64_t bytes);
  void Free(EntryId entry, uint64_t frame, uint64_t bytes);

  uint64_t ErrorOf(const Ledger& ledger, std::span<const EntryId> entries, Measure measure) const;

 private:
  struct Bytes {
    uint64_t allocated = 0;
    uint64_t outstanding = 0;
  };

  uint64_t ErrorOfUnseen(const Ledger& ledger, std::span<const EntryId> entries) const;

  bool keeps_freed_;
  PerKind<uint32_t> bits_;
  std::vector<boost::unordered_flat_map<uint64_t, Bytes>> frames_;  // By entry.
};

}  // namespace kmem
