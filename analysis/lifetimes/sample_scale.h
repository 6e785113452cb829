#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <optional>
#include <vector>

#include "kmem/analysis/lifetimes/lifetime.h"

namespace kmem {

// The sample that each kind's carried allocations are.
PerKind<Sampling> SamplesOfCarried(const Carried& carried);
// That of each kind's events.
PerKind<Sampling> SamplesOfEvents(const Recording& recording);

// Tells the engine which addresses are in a sample, and what each stands for.
class SampleScale {
 public:
  // The catalog and the ledger must outlive it.
  SampleScale(const Recording& recording, const LifetimeOptions& options, Catalog& catalog,
              Ledger& ledger);

  void ChooseCarried(bool carried) { now_ = carried ? carried_ : events_; }
  // From now on it weighs nothing.
  void OnlySelect(const PerKind<Sampling>& samples);

  const Sampling& pages() const { return now_[Kind::kPage]; }
  // As Origin::weight_bits; empty if the address is not in the sample.
  [[gnu::always_inline]] std::optional<uint32_t> WeightOfObject(Kind kind, uint64_t address) const {
    const Sampling& sample = now_[kind];
    if (sample.bits == 0) [[likely]] {
      return 0;
    }
    if (!sample.KeepsPointer(address)) return std::nullopt;
    return sample.WeightBits(Sampling::OrderOfPointer(address));
  }

  // Moves a new allocation to the entry of that weight.
  void Weigh(Allocation& allocation, uint32_t weight_bits);
  // `pages` is 0 for an object.
  void End(const Allocation& allocation, uint32_t pages);

 private:
  uint64_t FrameOf(const Allocation& allocation, const Origin& origin) const;

  Catalog& catalog_;
  Ledger& ledger_;
  PerKind<Sampling> events_;
  PerKind<Sampling> carried_;
  PerKind<Sampling> now_;
  boost::unordered_flat_map<uint64_t, EntryId> weighed_;
};

// How far off a replay's totals may be, and how thin what it carried is. None for an exact one.
std::vector<Notice> NoticesOfEstimates(const Recording& recording, const LifetimeTotals& totals,
                                       bool carried);
// Empty unless some kind is thinner than the recording's own sample.
std::optional<Notice> ThinnedNotice(const Recording& recording, const Carried& carried);

}  // namespace kmem
