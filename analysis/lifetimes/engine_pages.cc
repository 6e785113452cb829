#include "kmem/analysis/lifetimes/engine_impl.h"

namespace kmem {

// The event does not tell the folio's size, but the free of its old place soon will.
void LifetimeEngine::Impl::BeginMove(const Step& step) {
  const std::optional<uint64_t> from = inputs_.page_layout->PageToPfn(step.address);
  const std::optional<uint64_t> to =
      inputs_.page_layout->PageToPfn(step.plan.fixed_new_page.value_or(step.event.address));
  if (!from || !to || from == to || scale_.pages().bits != 0) return;
  MoveFrames(step, *from, *to, 0, 1);
  moves_[*from] = *to;
}

// Whether the event is the free that ends a move.
bool LifetimeEngine::Impl::FinishMove(const Step& step) {
  const auto move = moves_.find(step.address);
  if (move == moves_.end()) return false;
  const uint64_t to_pfn = move->second;
  moves_.erase(move);
  if (step.plan.allocates) return false;
  if (step.plan.order != 0) {
    MoveFrames(step, step.address, to_pfn, 1, uint64_t{1} << step.plan.order);
  }
  return true;
}

// Frames `first` to `end` - 1 of a folio. Whoever took the new ones did so only for the move.
void LifetimeEngine::Impl::MoveFrames(const Step& step, uint64_t from_pfn, uint64_t to_pfn,
                                      uint64_t first, uint64_t end) {
  if (std::max(from_pfn, to_pfn) > UINT64_MAX - end) return;
  pages_.Release(to_pfn + first, end - first,
                 [&](const Allocation& allocation, uint32_t pages, bool last) {
                   End(allocation, {step.event, step.plan, to_pfn + first}, pages, last);
                 });
  pages_.Move(from_pfn + first, end - first, to_pfn + first);
  const Allocation* whole = observers_.empty() ? nullptr : pages_.HolderWithPages(to_pfn, end);
  if (whole == nullptr || whole->entry == kNotChosen) return;
  for (LifetimeObserver* observer : observers_) observer->OnMove(*whole, to_pfn);
}

void LifetimeEngine::Impl::ApplyPageEvent(const Event& event, ShapePlan& plan, uint64_t address,
                                          bool chosen) {
  if ((plan.page_is_pointer ? address == 0 : IsFailedPfn(address, plan.address_bytes)) ||
      (plan.page_beside_pfn && event.address == 0)) {
    if (plan.allocates) ReturnNothing(event, plan, chosen);
    return;
  }
  if (plan.order > PageTable::kLargestOrder) {
    totals_.unplaced_pages += static_cast<uint64_t>(chosen);
    return;
  }
  const std::optional<PageLayout>& layout = inputs_.page_layout;
  std::optional<uint64_t> pfn = address;
  if (plan.page_is_pointer) pfn = layout ? layout->PageToPfn(address) : std::nullopt;
  if (chosen && layout && !(pfn && layout->PfnToPage(*pfn))) ++totals_.pages_outside_layout;
  if (!pfn && plan.is_probe) return;
  if (!pfn && !layout) totals_.pages_by_pointer = true;

  const Sampling& sample = scale_.pages();
  if (sample.bits != 0 && !(pfn && sample.KeepsBlock(*pfn, plan.order))) return;

  const Step step{event, plan, pfn.value_or(address), sample.WeightBits(plan.order)};
  const bool moved = pfn && !moves_.empty() && FinishMove(step);
  const bool matched = moved || (pfn ? ReleaseFrames(step) : ReleasePointerBlock(step));
  if (plan.allocates) {
    Allocation allocation = Describe(event, plan, step.address, chosen);
    Weigh(allocation, step.weight_bits);
    if (pfn) {
      pages_.Insert(allocation, uint64_t{1} << plan.order);
      Begin(allocation);
    } else {
      BeginPointerBlock(allocation, plan.kind);
    }
  } else if (chosen) {
    const uint64_t bytes = planner_.BytesOfOrder(plan.order) << step.weight_bits;
    totals_[plan.kind].free_events += uint64_t{1} << step.weight_bits;
    totals_[plan.kind].bytes_free_events += bytes;
    if (matched) return;
    totals_[plan.kind].bytes_unmatched += bytes;
    Unmatched(step);
  }
}

// In a sample, a small block stands for its whole cell.
bool LifetimeEngine::Impl::ReleaseFrames(const Step& step) {
  const uint64_t count = uint64_t{1} << (step.plan.order + step.weight_bits);
  bool matched = false;
  pages_.Release(step.weight_bits != 0 ? step.address & ~(count - 1) : step.address, count,
                 [&](const Allocation& allocation, uint32_t pages, bool last) {
                   matched = true;
                   End(allocation, step, pages, last);
                 });
  return matched;
}

// Without a pfn the frames after the first have no name, so such a block goes as a whole.
bool LifetimeEngine::Impl::ReleasePointerBlock(const Step& step) {
  const ObjectTable::Place place = objects_[step.plan.kind].Find(step.address);
  if (!place.found()) return false;
  End(place.Get(), step, PagesOfPointerBlock(place.Get()), true);
  place.Erase();
  return true;
}

void LifetimeEngine::Impl::BeginPointerBlock(Allocation allocation, Kind kind) {
  if (allocation.entry != kNotChosen && !ledger_.origin(allocation.entry).by_pointer) {
    Origin origin = ledger_.origin(allocation.entry);
    origin.by_pointer = true;
    EntryKey key = ledger_.key(allocation.entry);
    key.origin = catalog_.InternOrigin(origin);
    allocation.entry = ledger_.Intern(key, catalog_.origin(key.origin));
  }
  objects_[kind].Find(allocation.address).Put(allocation);
  Begin(allocation);
}

}  // namespace kmem
