#include "kmem/analysis/lifetimes/scan_judge.h"

#include <utility>

namespace kmem {
namespace {

Kind KindOfScanned(ScanKind kind) { return static_cast<Kind>(kind); }
static_assert(static_cast<Kind>(ScanKind::kPercpu) == Kind::kPercpu);

}  // namespace

ScanJudge::ScanJudge(PerKind<ObjectTable>& objects, PageTable& pages, const Ledger& ledger,
                     EntryId unchosen, uint64_t latest_ns, Ender end)
    : objects_(objects),
      pages_(pages),
      ledger_(ledger),
      unchosen_(unchosen),
      latest_ns_(latest_ns),
      end_(std::move(end)) {}

std::optional<Allocation> ScanJudge::HolderOf(ScanKind kind, uint64_t address) {
  if (address == 0) return std::nullopt;
  if (kind == ScanKind::kPage) {
    const Allocation* block = pages_.Holder(address);
    return block != nullptr ? std::optional(*block) : std::nullopt;
  }
  const ObjectTable::Place place = objects_[KindOfScanned(kind)].Find(address);
  return place.found() ? std::optional(place.Get()) : std::nullopt;
}

void ScanJudge::End(const Allocation& allocation, uint32_t pages, bool last) {
  if (allocation.entry == unchosen_) return;
  if (last) tally_->counts[allocation.entry].freed += ledger_.origin(allocation.entry).weight();
  end_(allocation, pages, last);
}

void ScanJudge::Count(const Allocation& allocation, uint32_t pages, const Finding& finding) {
  if (allocation.entry == unchosen_ || allocation.time_ns > latest_ns_) return;
  const Origin& origin = ledger_.origin(allocation.entry);
  ScanCounts& counts = tally_->counts[allocation.entry];
  if (finding.state == ScanState::kUnreferenced) {
    const uint64_t bytes =
        pages == 0 ? origin.bytes_allocated : pages * (origin.bytes_allocated >> origin.order);
    counts.unreferenced += origin.weight();
    counts.bytes_unreferenced += origin.weight() * bytes;
  } else if (finding.state == ScanState::kReferenced) {
    counts.referenced += origin.weight();
    if (finding.referrer != nullptr) {
      tally_->referenced_from[allocation.entry][*finding.referrer] += origin.weight();
    }
  }
}

void ScanJudge::Add(const ScanPart& part) {
  std::vector<const ReferrerName*> names = {nullptr};
  for (const Referrer& referrer : part.referrers) {
    ReferrerName name{referrer.place, referrer.name, referrer.module};
    const std::optional<Allocation> holder = HolderOf(referrer.holder_kind, referrer.holder);
    if (holder && holder->entry != unchosen_) {
      name.owner = ledger_.key(holder->entry).ownership.owner;
    }
    names.push_back(&*referrers_.insert(std::move(name)).first);
  }
  for (const ScannedObject& object : part.objects) {
    const Finding finding{object.state, names[object.referrer]};
    if (object.kind != ScanKind::kPage) {
      const std::optional<Allocation> allocation = HolderOf(object.kind, object.address);
      if (!allocation) continue;
      Count(*allocation, 0, finding);
      if (object.state != ScanState::kFreed) continue;
      End(*allocation, 0, true);
      objects_[KindOfScanned(object.kind)].Find(object.address).Erase();
    } else if (object.state == ScanState::kFreed) {
      pages_.Release(object.address, object.frames, std::bind_front(&ScanJudge::End, this));
    } else if (const Allocation* block = pages_.Holder(object.address)) {
      Finding& known = blocks_[block];
      if (known.state != ScanState::kReferenced && object.state != ScanState::kUnreferenced) {
        known = finding;
      }
    }
  }
}

std::shared_ptr<const ScanTally> ScanJudge::Finish() {
  pages_.ForEach([&](const Allocation& block, uint32_t pages) {
    const auto found = blocks_.find(&block);
    if (found != blocks_.end()) Count(block, pages, found->second);
  });
  return tally_;
}

}  // namespace kmem
