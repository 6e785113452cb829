#include "kmem/analysis/lifetimes/engine.h"

#include <boost/unordered/unordered_flat_map.hpp>

#include "kmem/analysis/lifetimes/large_kmallocs.h"
#include "kmem/analysis/lifetimes/object_table.h"
#include "kmem/analysis/lifetimes/page_table.h"
#include "kmem/analysis/lifetimes/shape_plan.h"
#include "kmem/format/intern_table.h"
#include "kmem/format/prefetch.h"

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
    large_kmallocs_.BeginBatch(batch, next, options_.slab && in_part);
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
  }

  void ReportOutstanding() {
    const auto report = [this](const Allocation& allocation, uint32_t pages) {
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
    for (OriginId id = 0; id < totals.by_origin.size(); ++id) {
      const OriginTotals& counts = totals.by_origin[id];
      if (counts.allocations == 0) continue;
      const Origin& origin = *origins_[id];
      AllocatorTotals& sum = origin.allocator() == Allocator::kSlab ? totals.slab : totals.page;
      sum.allocations += counts.allocations;
      sum.bytes_requested += counts.allocations * origin.bytes_requested;
      sum.bytes_allocated += counts.allocations * origin.bytes_allocated;
      sum.frees += counts.frees;
      sum.inferred_frees += counts.inferred_frees;
      sum.bytes_freed += counts.BytesFreed(origin);
      sum.outstanding += counts.outstanding();
      sum.bytes_outstanding = sum.bytes_allocated - sum.bytes_freed;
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

  // An event that may end a lifetime.
  struct Step {
    const Event& event;
    const ShapePlan& plan;
    uint64_t address;
    bool allocates;

    Free AsFree() const {
      return {address, event.time_ns, event.cpu, plan.role, plan.site, plan.cache, plan.order};
    }
  };

  struct StackKeyHash {
    size_t operator()(const std::pair<uint64_t, uint64_t>& key) const {
      return static_cast<size_t>(MixHash(key.first, key.second));
    }
  };

  uint64_t PageSize() const { return inputs_.facts.target.page_size.value_or(0); }

  uint32_t PagesOfPointerBlock(const Allocation& block) const {
    return block.origin == kNotChosen ? 0 : uint32_t{1} << origins_[block.origin]->order;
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

  // First picks the events of a block that matter, without a branch. Neither a batch nor the table
  // fits the nearer caches, so each step has a later slot fetched, and a part of the next block.
  [[gnu::noinline]] void ApplyAll(std::span<const Event> events) {
    constexpr size_t kBlock = 256;
    constexpr size_t kAhead = 12;
    std::array<const Event*, kBlock + kAhead> picked{};
    const uint8_t* const wanted = wanted_.data();
    while (!events.empty()) {
      const std::span block = events.first(std::min(events.size(), kBlock));
      events = events.subspan(block.size());
      const Event** end = picked.data();
      for (const Event& event : block) {
        *end = &event;
        end += wanted[event.shape];
      }
      std::fill_n(end, kAhead, block.data());  // So that looking ahead needs no check.
      for (size_t i = 0; i < kAhead; ++i) objects_.Prefetch(picked[i]->address);
      for (const Event** at = picked.data(); at != end; ++at) {
        PrefetchBeyond(**at, kBlock);
        objects_.Prefetch(at[kAhead]->address);
        Apply(**at);
      }
    }
  }

  [[gnu::always_inline]] void Apply(const Event& event) {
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

  [[gnu::always_inline]] StackId StackOf(const Event& event, ShapePlan& plan) {
    uint64_t mappings = 0;
    if (event.user_stack != 0) {
      TaskPlan& task = tasks_[event.task];
      if (event.time_ns >= task.mappings_until_ns) [[unlikely]] {
        const int32_t pid = batch_->tasks[event.task].pid;
        task.mappings = inputs_.history.MappingVersion(pid, event.time_ns);
        task.mappings_until_ns = inputs_.history.NextMappingChange(pid, event.time_ns);
      }
      mappings = task.mappings;
    }
    // Two CPUs that run the same code take turns, so each has its own memory of the last stack.
    ShapePlan::LastStack& last = plan.last_stacks[event.cpu % plan.last_stacks.size()];
    if (last.user_stack != event.user_stack || last.mappings != mappings) {
      last = {mappings, event.user_stack, LookUpStack(event, mappings)};
    }
    return last.id;
  }

  StackId LookUpStack(const Event& event, uint64_t mappings) {
    const uint64_t parts =
        uint64_t{batch_->shapes[event.shape].kernel_stack} << 32 | event.user_stack;
    if (parts == 0) return 0;
    const auto [known, added] = stacks_.try_emplace({parts, mappings});
    if (added) known->second = catalog_.StackOf(*batch_, event);
    return known->second;
  }

  // Its origin is kNotChosen unless the whole filter chooses it. It is written where it will stay:
  // to read back a copy that was just written in pieces stalls the processor.
  [[gnu::always_inline]] void Describe(const Event& event, ShapePlan& plan, uint64_t address,
                                       bool chosen, Allocation& allocation) {
    if (chosen && plan.origin == nullptr) [[unlikely]] {
      planner_.AddOrigin(*batch_, batch_->shapes[event.shape], event.time_ns, plan);
      Remember(plan.origin_id);
    }
    chosen = chosen && plan.chosen;
    allocation.address = address;
    allocation.time_ns = event.time_ns;
    allocation.origin = chosen ? plan.origin_id : kNotChosen;
    allocation.task = tasks_[event.task].id;
    allocation.stack = options_.stacks && chosen ? StackOf(event, plan) : 0;
    allocation.cpu = event.cpu;
  }

  void Remember(OriginId id) {
    if (id >= origins_.size()) {
      origins_.resize(id + 1);
      totals_.by_origin.resize(id + 1);
    }
    origins_[id] = &catalog_.origin(id);
  }

  [[gnu::always_inline]] void Begin(const Allocation& allocation) {
    if (allocation.origin == kNotChosen) return;
    ++totals_.by_origin[allocation.origin].allocations;
    for (LifetimeObserver* observer : observers_) {
      observer->OnAllocate(allocation, *origins_[allocation.origin]);
    }
  }

  // `by` frees it, or takes its place. `pages` is 0 for a slab object.
  [[gnu::always_inline]] void End(const Allocation& allocation, const Step& by, uint32_t pages,
                                  bool last) {
    if (allocation.origin == kNotChosen) return;
    OriginTotals& counts = totals_.by_origin[allocation.origin];
    if (pages != 0) counts.pages_freed += pages;
    if (last && by.allocates) ++counts.inferred_frees;
    if (last && !by.allocates) {
      ++counts.frees;
      counts.pingpong += static_cast<uint64_t>(IsPingpong(allocation.cpu, by.event.cpu));
    }
    if (observers_.empty()) return;
    const Origin& origin = *origins_[allocation.origin];
    const Free free = by.AsFree();
    const uint64_t bytes = pages == 0 ? origin.bytes_allocated : pages * PageSize();
    for (LifetimeObserver* observer : observers_) {
      observer->OnFree(allocation, origin, free, {bytes, pages, last});
    }
  }

  void Fail(const Event& event, ShapePlan& plan, bool chosen, AllocatorTotals& totals) {
    Allocation attempt;
    Describe(event, plan, 0, chosen, attempt);
    if (attempt.origin == kNotChosen) return;
    const Origin& origin = *origins_[attempt.origin];
    ++totals.failures;
    totals.bytes_failed += origin.bytes_requested;
    for (LifetimeObserver* observer : observers_) observer->OnFailure(attempt, origin);
  }

  [[gnu::always_inline]] void Unmatched(const Step& step, AllocatorTotals& totals) {
    ++totals.unmatched_frees;
    for (LifetimeObserver* observer : observers_) observer->OnUnmatchedFree(step.AsFree());
  }

  bool IsOtherNode(int32_t wanted, uint32_t cpu) const {
    for (const NumaNode& node : inputs_.facts.target.nodes) {
      if (std::count(node.cpus.begin(), node.cpus.end(), cpu) != 0) {
        return node.id != static_cast<uint32_t>(wanted);
      }
    }
    return false;
  }

  [[gnu::always_inline]] void AllocateObject(const Event& event, ShapePlan& plan, uint64_t address,
                                             bool chosen) {
    if (plan.large && large_kmallocs_.IsRepeat(event, address)) {
      totals_.repeated_large_kmallocs += static_cast<uint64_t>(chosen);
      return;
    }
    if (address == 0) return Fail(event, plan, chosen, totals_.slab);
    if (address == kZeroSizePointer) {
      Allocation nothing;
      Describe(event, plan, address, chosen, nothing);
      totals_.zero_size += static_cast<uint64_t>(nothing.origin != kNotChosen);
      return;
    }
    const ObjectTable::Place place = objects_.Find(address);
    if (place.entry() != nullptr) End(*place.entry(), {event, plan, address, true}, 0, true);
    Allocation& slot = place.entry() != nullptr ? *place.entry() : place.Claim();
    Describe(event, plan, address, chosen, slot);
    if (plan.names_node && slot.origin != kNotChosen && IsOtherNode(plan.origin->node, event.cpu)) {
      ++totals_.cross_node;
    }
    Begin(slot);
  }

  [[gnu::always_inline]] void FreeObject(const Event& event, ShapePlan& plan, uint64_t address,
                                         bool chosen) {
    if (address == 0 || address == kZeroSizePointer) {
      totals_.null_frees += static_cast<uint64_t>(chosen);
      return;
    }
    totals_.slab.free_events += static_cast<uint64_t>(chosen);
    const ObjectTable::Place place = objects_.Find(address);
    if (place.entry() == nullptr) {
      if (chosen) Unmatched({event, plan, address, false}, totals_.slab);
      return;
    }
    const Allocation& slot = *place.entry();
    if (!plan.cache.empty() && slot.origin != plan.last_inferred && slot.origin != kNotChosen) {
      catalog_.InferCache(slot.origin, plan.cache);
      plan.last_inferred = slot.origin;
    }
    End(slot, {event, plan, address, false}, 0, true);
    place.Erase();
  }

  void ApplyPageEvent(const Event& event, ShapePlan& plan, uint64_t address, bool chosen) {
    const bool allocates = plan.action == ShapePlan::Action::kPageAlloc;
    if ((plan.page_is_pointer ? address == 0 : IsFailedPfn(address, plan.address_bytes)) ||
        (plan.page_beside_pfn && event.address == 0)) {
      if (allocates) Fail(event, plan, chosen, totals_.page);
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

    const Step step{event, plan, pfn.value_or(address), allocates};
    const bool matched = pfn ? ReleaseFrames(step) : ReleasePointerBlock(step);
    if (allocates) {
      Allocation allocation;
      Describe(event, plan, step.address, chosen, allocation);
      if (pfn) {
        pages_.Insert(allocation, uint64_t{1} << plan.order);
        Begin(allocation);
      } else {
        BeginPointerBlock(allocation);
      }
    } else if (chosen) {
      const uint64_t bytes = planner_.BytesOfOrder(plan.order);
      ++totals_.page.free_events;
      totals_.page.bytes_free_events += bytes;
      if (matched) return;
      totals_.page.bytes_unmatched += bytes;
      Unmatched(step, totals_.page);
    }
  }

  bool ReleaseFrames(const Step& step) {
    bool matched = false;
    pages_.Release(step.address, uint64_t{1} << step.plan.order,
                   [&](const Allocation& allocation, uint32_t pages, bool last) {
                     matched = true;
                     End(allocation, step, pages, last);
                   });
    return matched;
  }

  // Without a pfn the frames after the first have no name, so such a block goes as a whole.
  bool ReleasePointerBlock(const Step& step) {
    const ObjectTable::Place place = pointer_pages_.Find(step.address);
    if (place.entry() == nullptr) return false;
    End(*place.entry(), step, PagesOfPointerBlock(*place.entry()), true);
    place.Erase();
    return true;
  }

  void BeginPointerBlock(Allocation allocation) {
    if (allocation.origin != kNotChosen && !origins_[allocation.origin]->by_pointer) {
      Origin origin = *origins_[allocation.origin];
      origin.by_pointer = true;
      Remember(allocation.origin = catalog_.InternOrigin(origin));
    }
    pointer_pages_.Find(allocation.address).Claim() = allocation;
    Begin(allocation);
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
  LargeKmallocs large_kmallocs_{planner_};

  // Of the batch being applied.
  const Batch* batch_ = nullptr;
  std::vector<uint8_t> wanted_;  // By shape: 1 or 0.
  std::vector<ShapePlan> plans_;
  std::vector<TaskPlan> tasks_;
  boost::unordered_flat_map<std::pair<uint64_t, uint64_t>, StackId, StackKeyHash> stacks_;
};

LifetimeEngine::LifetimeEngine(const EngineInputs& inputs, Catalog& catalog,
                               LifetimeOptions options, std::vector<LifetimeObserver*> observers)
    : impl_(std::make_unique<Impl>(inputs, catalog, options, std::move(observers))) {}

LifetimeEngine::~LifetimeEngine() = default;

void LifetimeEngine::Add(const Batch& batch, const Batch* next) { impl_->Add(batch, next); }
void LifetimeEngine::ReportOutstanding() { impl_->ReportOutstanding(); }
LifetimeTotals LifetimeEngine::totals() const { return impl_->totals(); }

}  // namespace kmem
