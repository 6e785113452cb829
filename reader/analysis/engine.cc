#include "kmem/reader/analysis/engine.h"

#include <boost/unordered/unordered_flat_map.hpp>

#include "kmem/reader/analysis/large_kmallocs.h"
#include "kmem/reader/analysis/object_table.h"
#include "kmem/reader/analysis/page_table.h"
#include "kmem/reader/analysis/shape_plan.h"

namespace kmem {
namespace {

constexpr uint64_t kZeroSizePointer = 0x10;
// What the filter did not choose is followed all the same, so that its free is not "unmatched".
constexpr OriginId kNotChosen = UINT32_MAX;

}  // namespace

class LifetimeEngine::Impl {
 public:
  Impl(const EngineInputs& inputs, Catalog& catalog, LifetimeOptions options,
       std::vector<LifetimeObserver*> observers)
      : inputs_(inputs),
        catalog_(catalog),
        options_(options),
        observers_(std::move(observers)),
        planner_(inputs, catalog, options),
        name_tasks_(options.tasks || !inputs.filter.pids.empty() || !inputs.filter.comms.empty()) {}

  void Add(const Batch& batch, const Batch* next) {
    if (options_.slab) {
      if (large_kmallocs_.scanned() == position_) large_kmallocs_.Scan(batch, planner_, position_);
      if (next != nullptr) large_kmallocs_.Scan(*next, planner_, position_);
    }
    // A live history may have grown since the last batch; a capture's is whole from the start.
    if (next == nullptr) catalog_.ForgetTimes();
    batch_ = &batch;
    tasks_.assign(batch.tasks.size(), {});
    const TimeRange range = inputs_.filter.time;
    const auto from = [&](uint64_t time_ns) {
      return std::partition_point(batch.events.begin(), batch.events.end(),
                                  [&](const Event& event) { return event.time_ns < time_ns; });
    };
    const auto end = range.last_ns == UINT64_MAX ? batch.events.end() : from(range.last_ns + 1);
    // Plans hold names, so they last only until a module comes or goes.
    for (auto at = from(range.first_ns); at < end;) {
      const uint64_t change_ns = inputs_.history.NextModuleChange(at->time_ns);
      const auto until = change_ns == UINT64_MAX ? end : std::min(end, from(change_ns));
      plans_.assign(batch.shapes.size(), {});
      stacks_.clear();
      for (; at != until; ++at) Apply(*at);
    }
    position_ += batch.events.size();
  }

  void ReportOutstanding() {
    const auto report = [this](const Allocation& allocation, uint64_t pages) {
      if (allocation.origin == kNotChosen) return;
      const Origin& origin = *origins_[allocation.origin];
      const Portion portion{pages == 0 ? origin.bytes_allocated : pages * PageSize(), pages};
      for (LifetimeObserver* observer : observers_) {
        observer->OnOutstanding(allocation, origin, portion);
      }
    };
    objects_.ForEach([&](const Allocation& allocation) { report(allocation, 0); });
    pages_.ForEach(report);
    pointer_pages_.ForEach(
        [&](const Allocation& block) { report(block, PagesOfPointerBlock(block)); });
  }

  LifetimeTotals totals() const {
    LifetimeTotals totals = totals_;
    for (AllocatorTotals* one : {&totals.slab, &totals.page}) {
      one->outstanding = one->allocations - one->frees - one->inferred_frees;
      one->bytes_outstanding = one->bytes_allocated - one->bytes_freed;
    }
    return totals;
  }

 private:
  struct TaskPlan {
    uint64_t until_ns = 0;
    TaskId id = 0;
    bool chosen = false;
    // MappingVersion, and when it was asked for.
    uint64_t mappings = 0;
    uint64_t mappings_until_ns = 0;
  };

  uint64_t PageSize() const { return inputs_.facts.target.page_size.value_or(0); }

  uint64_t PagesOfPointerBlock(const Allocation& block) const {
    return block.origin == kNotChosen ? 0 : uint64_t{1} << origins_[block.origin]->order;
  }

  void PlanTask(const Event& event, TaskPlan& plan) {
    const Task& task = batch_->tasks[event.task];
    plan.until_ns = UINT64_MAX;
    plan.chosen = !task.other;
    if (task.other || !name_tasks_) return;
    plan.id = catalog_.TaskAt(task, event.time_ns);
    plan.chosen = inputs_.filter.AcceptsTask(catalog_.task(plan.id));
    plan.until_ns = inputs_.history.NextCommChange(task.tid, event.time_ns);
  }

  void Apply(const Event& event) {
    ShapePlan& plan = plans_[event.shape];
    if (plan.action == ShapePlan::Action::kUnplanned) [[unlikely]] {
      plan = planner_.Plan(*batch_, batch_->shapes[event.shape], event.time_ns);
    }
    TaskPlan& task = tasks_[event.task];
    if (event.time_ns >= task.until_ns) [[unlikely]] {
      PlanTask(event, task);
    }
    const bool chosen =
        task.chosen && (inputs_.filter.cpus.empty() || inputs_.filter.AcceptsCpu(event.cpu));
    if (options_.every_event && (chosen || options_.unchosen_events)) {
      for (LifetimeObserver* observer : observers_) observer->OnEvent(*batch_, event);
    }
    const uint64_t address = plan.fixed_address.value_or(event.address);
    if (plan.action == ShapePlan::Action::kSlabAlloc) {
      AllocateObject(event, plan, address, chosen);
    } else if (plan.action == ShapePlan::Action::kSlabFree) {
      FreeObject(event, plan, address, chosen);
    } else if (plan.action != ShapePlan::Action::kNothing) {
      ApplyPageEvent(event, plan, address, chosen);
    }
  }

  StackId StackOf(const Event& event) {
    TaskPlan& task = tasks_[event.task];
    if (event.user_stack != 0 && event.time_ns >= task.mappings_until_ns) {
      const int32_t pid = batch_->tasks[event.task].pid;
      task.mappings = inputs_.history.MappingVersion(pid, event.time_ns);
      task.mappings_until_ns = inputs_.history.NextMappingChange(pid, event.time_ns);
    }
    const uint64_t parts =
        uint64_t{batch_->shapes[event.shape].kernel_stack} << 32 | event.user_stack;
    if (parts == 0) return 0;
    const auto [known, added] =
        stacks_.try_emplace({parts, event.user_stack != 0 ? task.mappings : 0});
    if (added) known->second = catalog_.StackOf(*batch_, event);
    return known->second;
  }

  // Its origin is kNotChosen unless the whole filter chooses it.
  Allocation Describe(const Event& event, ShapePlan& plan, uint64_t address, bool chosen) {
    if (chosen && plan.origin == nullptr) [[unlikely]] {
      planner_.AddOrigin(*batch_, batch_->shapes[event.shape], event.time_ns, plan);
      Remember(plan.origin_id);
    }
    if (!chosen || !plan.chosen) return {.address = address, .origin = kNotChosen};
    return {address,
            event.time_ns,
            plan.origin_id,
            tasks_[event.task].id,
            options_.stacks ? StackOf(event) : 0,
            event.cpu};
  }

  void Remember(OriginId id) {
    if (id >= origins_.size()) origins_.resize(id + 1);
    origins_[id] = &catalog_.origin(id);
  }

  void Begin(const Allocation& allocation, AllocatorTotals& totals) {
    if (allocation.origin == kNotChosen) return;
    const Origin& origin = *origins_[allocation.origin];
    ++totals.allocations;
    totals.bytes_requested += origin.bytes_requested;
    totals.bytes_allocated += origin.bytes_allocated;
    if (origin.node >= 0 && IsOtherNode(origin.node, allocation.cpu)) ++totals_.cross_node;
    for (LifetimeObserver* observer : observers_) observer->OnAllocate(allocation, origin);
  }

  // `pages` is 0 for a slab object.
  void End(const Allocation& allocation, const Free& free, uint64_t pages, bool last) {
    if (allocation.origin == kNotChosen) return;
    const Origin& origin = *origins_[allocation.origin];
    AllocatorTotals& totals = pages == 0 ? totals_.slab : totals_.page;
    const Portion portion{pages == 0 ? origin.bytes_allocated : pages * PageSize(), pages, last};
    totals.bytes_freed += portion.bytes;
    if (last) ++(free.inferred() ? totals.inferred_frees : totals.frees);
    for (LifetimeObserver* observer : observers_)
      observer->OnFree(allocation, origin, free, portion);
  }

  void Fail(const Allocation& attempt, AllocatorTotals& totals) {
    if (attempt.origin == kNotChosen) return;
    const Origin& origin = *origins_[attempt.origin];
    ++totals.failures;
    totals.bytes_failed += origin.bytes_requested;
    for (LifetimeObserver* observer : observers_) observer->OnFailure(attempt, origin);
  }

  void Unmatched(const Free& free, AllocatorTotals& totals) {
    ++totals.unmatched_frees;
    for (LifetimeObserver* observer : observers_) observer->OnUnmatchedFree(free);
  }

  bool IsOtherNode(int32_t wanted, uint32_t cpu) const {
    for (const NumaNode& node : inputs_.facts.target.nodes) {
      if (std::count(node.cpus.begin(), node.cpus.end(), cpu) != 0) {
        return node.id != static_cast<uint32_t>(wanted);
      }
    }
    return false;
  }

  static Free FreeOf(const Event& event, const ShapePlan& plan, uint64_t address) {
    return {address, event.time_ns, event.cpu, plan.role, plan.site, plan.cache, plan.order};
  }

  void AllocateObject(const Event& event, ShapePlan& plan, uint64_t address, bool chosen) {
    const auto index = static_cast<uint64_t>(&event - batch_->events.data());
    if (plan.large && large_kmallocs_.IsRepeat(position_ + index)) {
      totals_.repeated_large_kmallocs += static_cast<uint64_t>(chosen);
      return;
    }
    const Allocation allocation = Describe(event, plan, address, chosen);
    if (address == 0) return Fail(allocation, totals_.slab);
    if (address == kZeroSizePointer) {
      totals_.zero_size += static_cast<uint64_t>(allocation.origin != kNotChosen);
      return;
    }
    Allocation& slot = objects_.Slot(address);
    const bool vacant = slot.address == 0;
    if (!vacant) End(slot, FreeOf(event, plan, address), 0, true);
    slot = allocation;
    if (vacant) objects_.Filled(address);
    Begin(allocation, totals_.slab);
  }

  void FreeObject(const Event& event, ShapePlan& plan, uint64_t address, bool chosen) {
    if (address == 0 || address == kZeroSizePointer) {
      totals_.null_frees += static_cast<uint64_t>(chosen);
      return;
    }
    totals_.slab.free_events += static_cast<uint64_t>(chosen);
    Allocation& slot = objects_.Slot(address);
    if (slot.address == 0) {
      if (chosen) Unmatched(FreeOf(event, plan, address), totals_.slab);
      return;
    }
    if (!plan.cache.empty() && slot.origin != plan.last_inferred && slot.origin != kNotChosen) {
      catalog_.InferCache(slot.origin, plan.cache);
      plan.last_inferred = slot.origin;
    }
    End(slot, FreeOf(event, plan, address), 0, true);
    objects_.Erase(slot);
  }

  void ApplyPageEvent(const Event& event, ShapePlan& plan, uint64_t address, bool chosen) {
    const bool allocates = plan.action == ShapePlan::Action::kPageAlloc;
    if ((plan.page_is_pointer ? address == 0 : IsFailedPfn(address, plan.address_bytes)) ||
        (plan.page_beside_pfn && event.address == 0)) {
      if (allocates) Fail(Describe(event, plan, 0, chosen), totals_.page);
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
    if (!pfn && !layout) totals_.pages_by_pointer = true;

    const Free free = FreeOf(event, plan, pfn.value_or(address));
    const bool matched = pfn ? ReleaseFrames(free) : ReleasePointerBlock(free);
    if (allocates) {
      const Allocation allocation = Describe(event, plan, free.address, chosen);
      if (pfn) {
        pages_.Insert(allocation, uint64_t{1} << plan.order);
        Begin(allocation, totals_.page);
      } else {
        BeginPointerBlock(allocation);
      }
    } else if (chosen) {
      const uint64_t bytes = planner_.BytesOfOrder(plan.order);
      ++totals_.page.free_events;
      totals_.page.bytes_free_events += bytes;
      if (matched) return;
      totals_.page.bytes_unmatched += bytes;
      Unmatched(free, totals_.page);
    }
  }

  bool ReleaseFrames(const Free& free) {
    bool matched = false;
    pages_.Release(free.address, uint64_t{1} << free.order,
                   [&](const Allocation& allocation, uint64_t pages, bool last) {
                     matched = true;
                     End(allocation, free, pages, last);
                   });
    return matched;
  }

  // Without a pfn the frames after the first have no name, so such a block goes as a whole.
  bool ReleasePointerBlock(const Free& free) {
    Allocation& slot = pointer_pages_.Slot(free.address);
    if (slot.address == 0) return false;
    End(slot, free, PagesOfPointerBlock(slot), true);
    pointer_pages_.Erase(slot);
    return true;
  }

  void BeginPointerBlock(Allocation allocation) {
    if (allocation.origin != kNotChosen && !origins_[allocation.origin]->by_pointer) {
      Origin origin = *origins_[allocation.origin];
      origin.by_pointer = true;
      Remember(allocation.origin = catalog_.InternOrigin(origin));
    }
    pointer_pages_.Slot(allocation.address) = allocation;
    pointer_pages_.Filled(allocation.address);
    Begin(allocation, totals_.page);
  }

  EngineInputs inputs_;
  Catalog& catalog_;
  LifetimeOptions options_;
  std::vector<LifetimeObserver*> observers_;
  ShapePlanner planner_;
  bool name_tasks_;
  LifetimeTotals totals_;
  std::vector<const Origin*> origins_;  // The catalog's, without the call.

  ObjectTable objects_;
  PageTable pages_;
  ObjectTable pointer_pages_;
  LargeKmallocs large_kmallocs_;

  // Of the batch being applied.
  const Batch* batch_ = nullptr;
  uint64_t position_ = 0;
  std::vector<ShapePlan> plans_;
  std::vector<TaskPlan> tasks_;
  boost::unordered_flat_map<std::pair<uint64_t, uint64_t>, StackId> stacks_;
};

LifetimeEngine::LifetimeEngine(const EngineInputs& inputs, Catalog& catalog,
                               LifetimeOptions options, std::vector<LifetimeObserver*> observers)
    : impl_(std::make_unique<Impl>(inputs, catalog, options, std::move(observers))) {}

LifetimeEngine::~LifetimeEngine() = default;

void LifetimeEngine::Add(const Batch& batch, const Batch* next) { impl_->Add(batch, next); }
void LifetimeEngine::ReportOutstanding() { impl_->ReportOutstanding(); }
LifetimeTotals LifetimeEngine::totals() const { return impl_->totals(); }

}  // namespace kmem
