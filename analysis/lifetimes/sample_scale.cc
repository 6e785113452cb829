#include "kmem/analysis/lifetimes/sample_scale.h"

#include <fmt/core.h>

#include "kmem/analysis/lifetimes/sample_spread.h"
#include "kmem/format/text.h"

namespace kmem {

PerKind<Sampling> SamplesOfCarried(const Carried& carried) {
  return {{{{carried.slab_bits, carried.seed},
            {carried.page_bits, carried.seed},
            {carried.vmalloc_bits, carried.seed},
            {carried.percpu_bits, carried.seed}}}};
}

PerKind<Sampling> SamplesOfEvents(const Recording& recording) {
  PerKind<Sampling> samples;
  samples[Kind::kSlab] = samples[Kind::kPage] = recording.sampling.value_or(Sampling());
  return samples;
}

SampleScale::SampleScale(const Recording& recording, const LifetimeOptions& options,
                         Catalog& catalog, Ledger& ledger)
    : catalog_(catalog),
      ledger_(ledger),
      events_(SamplesOfEvents(recording)),
      carried_(SamplesOfCarried(recording.carried.value_or(Carried()))),
      now_(events_) {
  if (recording.sampling || (options.carried && recording.carried.value_or(Carried()).thinned())) {
    PerKind<uint32_t> bits;
    for (const KindInfo& info : kKinds) {
      bits[info.kind] =
          std::max(events_[info.kind].bits, options.carried ? carried_[info.kind].bits : 0);
    }
    ledger.spread = std::make_shared<SampleSpread>(!options.endless, bits);
  }
}

void SampleScale::OnlySelect(const PerKind<Sampling>& samples) {
  now_ = events_ = samples;
  ledger_.spread.reset();
}

// Blocks of one cell all hold its one kept frame.
uint64_t SampleScale::FrameOf(const Allocation& allocation, const Origin& origin) const {
  return allocation.address >>
         (InfoOf(origin.kind).in_page_frames ? events_[origin.kind].bits : Sampling::kFrameShift);
}

void SampleScale::Weigh(Allocation& allocation, uint32_t weight_bits) {
  if (!ledger_.spread) return;
  const auto [known, added] =
      weighed_.try_emplace(uint64_t{IndexOf(allocation.entry)} << 8 | weight_bits);
  if (added) {
    Origin origin = ledger_.origin(allocation.entry);
    origin.weight_bits = weight_bits;
    // The catalog gives it the guess of its call site, now and later.
    if (origin.role == EventRole::kCacheAlloc && origin.cache_inferred) origin.cache.reset();
    EntryKey key = ledger_.key(allocation.entry);
    key.origin = catalog_.InternOrigin(origin);
    known->second = ledger_.Intern(key, catalog_.origin(key.origin));
  }
  allocation.entry = known->second;
  const Origin& origin = ledger_.origin(allocation.entry);
  ledger_.spread->Allocate(allocation.entry, FrameOf(allocation, origin), origin.bytes_allocated);
}

void SampleScale::End(const Allocation& allocation, uint32_t pages) {
  const Origin& origin = ledger_.origin(allocation.entry);
  if (origin.weight_bits == 0) return;
  ledger_.spread->Free(
      allocation.entry, FrameOf(allocation, origin),
      pages == 0 ? origin.bytes_allocated : pages * (origin.bytes_allocated >> origin.order));
}

std::optional<Notice> ThinnedNotice(const Recording& recording, const Carried& carried) {
  const PerKind<Sampling> own = SamplesOfEvents(recording);
  const PerKind<Sampling> samples = SamplesOfCarried(carried);
  std::string kinds;
  for (const KindInfo& info : kKinds) {
    if (samples[info.kind].bits <= own[info.kind].bits) continue;
    kinds += fmt::format("{}1 in {} {}", kinds.empty() ? "" : " and ",
                         uint64_t{1} << samples[info.kind].bits, info.things);
  }
  if (kinds.empty()) return std::nullopt;
  return Notice{"thinned",
                "more was outstanding than the recorder keeps, so segments carry about " + kinds +
                    ", and their counts and bytes are estimates"};
}

std::vector<Notice> NoticesOfEstimates(const Recording& recording, const LifetimeTotals& totals,
                                       bool carried) {
  std::vector<Notice> notices;
  if (carried) {
    if (auto thinned = ThinnedNotice(recording, *recording.carried)) notices.push_back(*thinned);
  }
  std::string text;
  for (const KindInfo& info : kKinds) {
    const auto figure = [&](uint64_t bytes, Measure measure) {
      return FormatSize(bytes) + " +/- " + FormatSize(totals.ledger.ErrorOf(info.kind, measure));
    };
    if (SamplesOfEvents(recording)[info.kind].bits == 0 || totals[info.kind].allocations == 0) {
      continue;
    }
    text += fmt::format("{}of {}, {} allocated and {} outstanding", text.empty() ? "" : "; ",
                        info.things, figure(totals[info.kind].bytes_allocated, Measure::kAllocated),
                        figure(totals[info.kind].bytes_outstanding, Measure::kOutstanding));
  }
  if (!text.empty())
    notices.push_back({"estimates", text + "; a part is less sure than its total"});
  return notices;
}

}  // namespace kmem
