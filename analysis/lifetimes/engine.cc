#include "kmem/analysis/lifetimes/engine.h"

#include "kmem/analysis/lifetimes/engine_impl.h"
#include "kmem/analysis/lifetimes/scan_judge.h"

namespace kmem {

void LifetimeEngine::Impl::AddCarried(const Batch& batch, const Batch* next) {
  const auto before = totals_.values;
  const EventOddities oddities = totals_.oddities();
  mark_ = EntryKey::kCarried;
  scale_.ChooseCarried(true);
  Add(batch, next, nullptr);
  scale_.ChooseCarried(false);
  mark_ = 0;
  totals_.values = before;
  static_cast<EventOddities&>(totals_) = oddities;
}

void LifetimeEngine::Impl::ApplyScan(const ScanSource& for_each_part, uint64_t time_ns) {
  const Event event{.time_ns = time_ns};
  const ShapePlan inferred{.allocates = true};
  ScanJudge judge(objects_, pages_, ledger_, kNotChosen,
                  time_ns - std::min(time_ns, options_.scanned_older_ns),
                  [&](const Allocation& allocation, uint32_t pages, bool last) {
                    End(allocation, {event, inferred, allocation.address}, pages, last);
                  });
  for_each_part(std::bind_front(&ScanJudge::Add, &judge));
  ledger_.scan = judge.Finish();
}

void LifetimeEngine::Impl::KeepForRecorder(Marker mark, const PerKind<Sampling>& samples) {
  marker_ = std::move(mark);
  detailed_ = true;
  scale_.OnlySelect(samples);
}

size_t LifetimeEngine::Impl::CountHeld() const {
  size_t count = pages_.size();
  for (const ObjectTable& table : objects_.values) count += table.size();
  return count;
}

void LifetimeEngine::Impl::Drain(
    const std::function<void(const Allocation&, const Origin&, uint32_t, uint32_t)>& visit) {
  const auto give = [&](Allocation allocation, uint64_t address, uint32_t frames) {
    if (allocation.entry == kNotChosen) return;
    allocation.address = address;
    visit(allocation, ledger_.origin(allocation.entry), ledger_.key(allocation.entry).mark, frames);
  };
  pages_.ForEachStretch(give);
  pages_ = {};
  for (ObjectTable& table : objects_.values) {
    table.Drain([&](const Allocation& allocation) { give(allocation, allocation.address, 0); });
  }
}

void LifetimeEngine::Impl::Add(const Batch& batch, const Batch* next, const SievedPairs* pairs) {
  // A live history may have grown since the last batch; a capture's is whole from the start.
  if (next == nullptr) catalog_.ForgetTimes();
  batch_ = &batch;
  tasks_.assign(batch.tasks.size(), {});
  wanted_.clear();
  for (const Shape& shape : batch.shapes) {
    wanted_.push_back(options_.every_event || planner_.Matters(shape) ? 1 : 0);
  }
  const TimeRange range = inputs_.filter.time;
  const auto from = [&](uint64_t time_ns) {
    return std::partition_point(batch.events.begin(), batch.events.end(),
                                [&](const Event& event) { return event.time_ns < time_ns; });
  };
  const auto end = range.last_ns == UINT64_MAX ? batch.events.end() : from(range.last_ns + 1);
  const auto begin = from(range.first_ns);
  const bool in_part = begin != batch.events.begin() || end != batch.events.end();
  large_kmallocs_.BeginBatch(batch, next, options_.kinds.Has(Kind::kSlab) && in_part);
  if (pairs != nullptr) EndTaken(pairs->taken);
  // Plans hold names, so they last only until a module comes or goes.
  for (auto at = begin; at < end;) {
    const uint64_t change_ns = inputs_.history.NextModuleChange(at->time_ns);
    const auto until = change_ns == UINT64_MAX ? end : std::min(end, from(change_ns));
    plans_.assign(batch.shapes.size(), {});
    stacks_.clear();
    ApplyAll({at, until});
    at = until;
  }
  large_kmallocs_.EndBatch();
  if (pairs == nullptr) return;
  if (batch.events.empty()) plans_.assign(batch.shapes.size(), {});
  AddPairs(*pairs);
}

void LifetimeEngine::Impl::ReportOutstanding() {
  if (observers_.empty()) return;
  const auto report = [this](const Allocation& allocation, uint32_t pages) {
    if (allocation.entry == kNotChosen) return;
    const Origin& origin = ledger_.origin(allocation.entry);
    const Portion portion{pages == 0 ? origin.bytes_allocated : pages * PageSize(), pages};
    for (LifetimeObserver* observer : observers_) {
      observer->OnOutstanding(allocation, origin, portion);
    }
  };
  for (const KindInfo& info : kKinds) {
    objects_[info.kind].ForEach([&](const Allocation& allocation) {
      report(allocation, info.in_page_frames ? PagesOfPointerBlock(allocation) : 0);
    });
  }
  pages_.ForEach(report);
}

LifetimeTotals& LifetimeEngine::Impl::Totals() {
  for (Amounts& sum : totals_.values) sum = {};
  for (const EntryId id : ledger_.ids()) {
    if (ledger_.key(id).mark == 0) totals_[ledger_.origin(id).kind].Add(ledger_.amounts(id));
  }
  return totals_;
}

LifetimeEngine::LifetimeEngine(const EngineInputs& inputs, Catalog& catalog,
                               LifetimeOptions options, std::vector<LifetimeObserver*> observers)
    : impl_(std::make_unique<Impl>(inputs, catalog, options, std::move(observers))) {}

LifetimeEngine::~LifetimeEngine() = default;

void LifetimeEngine::Add(const Batch& batch, const Batch* next, const SievedPairs* pairs) {
  impl_->Add(batch, next, pairs);
}
void LifetimeEngine::AddCarried(const Batch& batch, const Batch* next) {
  impl_->AddCarried(batch, next);
}
void LifetimeEngine::ApplyScan(const ScanSource& for_each_part, uint64_t time_ns) {
  impl_->ApplyScan(for_each_part, time_ns);
}
void LifetimeEngine::KeepForRecorder(Marker mark, const PerKind<Sampling>& samples) {
  impl_->KeepForRecorder(std::move(mark), samples);
}
size_t LifetimeEngine::CountHeld() const { return impl_->CountHeld(); }
size_t LifetimeEngine::entry_count() const { return impl_->entry_count(); }
void LifetimeEngine::Drain(
    const std::function<void(const Allocation&, const Origin&, uint32_t, uint32_t)>& visit) {
  impl_->Drain(visit);
}
void LifetimeEngine::ReportOutstanding() { impl_->ReportOutstanding(); }
LifetimeTotals& LifetimeEngine::Totals() { return impl_->Totals(); }

}  // namespace kmem
