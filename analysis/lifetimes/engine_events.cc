#include "kmem/analysis/lifetimes/engine_impl.h"
#include "kmem/format/prefetch.h"

namespace kmem {

void LifetimeEngine::Impl::PlanTask(const Event& event, TaskPlan& plan) {
  const Task& task = batch_->tasks[event.task];
  plan.until_ns = UINT64_MAX;
  plan.chosen = task.other == inputs_.filter.other_tasks;
  if (task.other || !name_tasks_) return;
  plan.until_ns = inputs_.history.NextCgroupChange(task.pid, event.time_ns);
  if (options_.details.cgroup) plan.id = catalog_.CgroupAt(task, event.time_ns);
  if (!options_.details.task && !inputs_.filter.NamesTasks()) return;
  const TaskId id = catalog_.TaskAt(task, event.time_ns);
  if (options_.details.task) plan.id = id;
  plan.chosen = inputs_.filter.AcceptsTask(catalog_.task(id));
  plan.until_ns = std::min(plan.until_ns, inputs_.history.NextCommChange(task.tid, event.time_ns));
}

// First picks the events of a block that matter, without a branch. Neither a batch nor the table
// fits the nearer caches, so each step has a later slot fetched, and a part of the next block.
[[gnu::noinline]] void LifetimeEngine::Impl::ApplyAll(std::span<const Event> events) {
  constexpr size_t kBlock = 256;
  constexpr size_t kAhead = 12;
  std::array<const Event*, kBlock + kAhead> picked{};
  const uint8_t* const wanted = wanted_.data();
  const ObjectTable& busiest = objects_[Kind::kSlab];
  while (!events.empty()) {
    const std::span block = events.first(std::min(events.size(), kBlock));
    events = events.subspan(block.size());
    const Event** end = picked.data();
    for (const Event& event : block) {
      *end = &event;
      end += wanted[event.shape];
    }
    std::fill_n(end, kAhead, block.data());  // So that looking ahead needs no check.
    for (size_t i = 0; i < kAhead; ++i) busiest.Prefetch(picked[i]->address);
    for (const Event** at = picked.data(); at != end; ++at) {
      PrefetchBeyond(**at, kBlock);
      busiest.Prefetch(at[kAhead]->address);
      Apply(**at);
    }
  }
}

inline void LifetimeEngine::Impl::Apply(const Event& event) {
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
  if (plan.action == ShapePlan::Action::kAllocateObject) {
    AllocateObject(event, plan, address, chosen);
  } else if (plan.action == ShapePlan::Action::kFreeObject) {
    FreeObject(event, plan, address, chosen);
  } else if (plan.action == ShapePlan::Action::kPages) {
    ApplyPageEvent(event, plan, address, chosen);
  } else if (plan.action == ShapePlan::Action::kGiveUpObject) {
    GiveUpObject({event, plan, address});
  } else if (plan.action == ShapePlan::Action::kMovePages) {
    BeginMove({event, plan, address});
  }
}

// As the allocations there would have, which the sieve paired and kept to itself.
void LifetimeEngine::Impl::EndTaken(std::span<const uint64_t> addresses) {
  constexpr size_t kAhead = 16;
  ObjectTable& objects = objects_[Kind::kSlab];
  for (size_t i = 0; i < addresses.size(); ++i) {
    if (i + kAhead < addresses.size()) objects.Prefetch(addresses[i + kAhead]);
    const ObjectTable::Place place = objects.Find(addresses[i]);
    if (!place.found()) continue;
    const EntryId entry = place.Get().entry;
    if (entry != kNotChosen) ++ledger_.counts(entry).inferred_frees;
    place.Erase();
  }
}

void LifetimeEngine::Impl::AddPairs(const SievedPairs& pairs) {
  totals_[Kind::kSlab].free_events += pairs.free_events;
  totals_[Kind::kSlab].null_frees += pairs.null_frees;
  for (uint32_t index = 0; index < plans_.size(); ++index) {
    ShapePlan& plan = plans_[index];
    const Shape& shape = batch_->shapes[index];
    // Every shape, so that the count of unnamed addresses does not depend on the sieve.
    if (plan.action == ShapePlan::Action::kUnplanned) {
      plan = planner_.Plan(*batch_, shape, pairs.time_ns);
    }
    const SievedPairs::Ends& ends = pairs.by_shape[index];
    if (ends.frees + ends.inferred_frees == 0) continue;
    if (plan.origin == nullptr) AddOrigin(shape, pairs.time_ns, plan);
    if (!plan.chosen) continue;
    Ledger::Counts& counts = ledger_.counts(plan.last_entries.front().id);
    counts.allocations += ends.frees + ends.inferred_frees;
    counts.frees += ends.frees;
    counts.inferred_frees += ends.inferred_frees;
  }
  for (const auto& [shape, name] : pairs.caches) {
    if (plans_[shape].chosen) catalog_.InferCache(plans_[shape].origin->id, batch_->strings[name]);
  }
}

void LifetimeEngine::Impl::AddOrigin(const Shape& shape, uint64_t time_ns, ShapePlan& plan) {
  planner_.AddOrigin(*batch_, shape, time_ns, plan);
  if (plan.chosen && !detailed_) {
    plan.last_entries.front().id =
        ledger_.Intern({.origin = plan.origin->id, .ownership = plan.ownership}, *plan.origin);
  }
}

StackId LifetimeEngine::Impl::LookUpStack(const Event& event, uint64_t mappings) {
  const uint64_t parts =
      uint64_t{batch_->shapes[event.shape].kernel_stack} << 32 | event.user_stack;
  if (parts == 0 || !options_.details.stack) return StackId::kNone;
  const auto [known, added] = stacks_.try_emplace({parts, mappings});
  if (added) known->second = catalog_.StackOf(*batch_, event);
  return known->second;
}

void LifetimeEngine::Impl::ReturnNothing(const Event& event, ShapePlan& plan, bool chosen) {
  const Allocation attempt = Describe(event, plan, 0, chosen);
  if (attempt.entry == kNotChosen) return;
  if (!plan.empty_result) {
    plan.empty_result =
        planner_.ExplainEmpty(*batch_, batch_->shapes[event.shape], event.time_ns, plan);
  }
  if (plan.empty_result == EmptyResult::kVmallocFallback) {
    ++totals_.vmalloc_fallbacks;
  } else if (plan.empty_result == EmptyResult::kFirstReport) {
    ++totals_.repeated_large_kmallocs;
  } else {
    ++totals_[plan.kind].failures;
    totals_[plan.kind].bytes_failed += plan.origin->bytes_requested;
    for (LifetimeObserver* observer : observers_) observer->OnFailure(attempt, *plan.origin);
  }
}

bool LifetimeEngine::Impl::IsOtherNode(int32_t wanted, uint32_t cpu) const {
  const std::optional<uint32_t> own = NodeOfCpu(inputs_.facts.target, cpu);
  return own && *own != static_cast<uint32_t>(wanted);
}

inline void LifetimeEngine::Impl::AllocateObject(const Event& event, ShapePlan& plan,
                                                 uint64_t address, bool chosen) {
  if (plan.large && large_kmallocs_.IsRepeat(event, address)) {
    totals_.repeated_large_kmallocs += static_cast<uint64_t>(chosen);
    return;
  }
  if (address == 0) return ReturnNothing(event, plan, chosen);
  Allocation allocation = Describe(event, plan, address, chosen);
  if (address == kZeroSizePointer) {
    totals_.zero_size += static_cast<uint64_t>(allocation.entry != kNotChosen);
    return;
  }
  const std::optional<uint32_t> weight_bits = scale_.WeightOfObject(plan.kind, address);
  if (!weight_bits) return;
  Weigh(allocation, *weight_bits);
  const ObjectTable::Place place = objects_[plan.kind].Find(address);
  if (place.found()) End(place.Get(), {event, plan, address}, 0, true);
  place.Put(allocation);
  if (plan.names_node && allocation.entry != kNotChosen &&
      IsOtherNode(plan.origin->node, event.cpu)) {
    totals_.cross_node += uint64_t{1} << *weight_bits;
  }
  Begin(allocation);
}

inline void LifetimeEngine::Impl::FreeObject(const Event& event, ShapePlan& plan, uint64_t address,
                                             bool chosen) {
  if (address == 0 || address == kZeroSizePointer) {
    totals_[plan.kind].null_frees += static_cast<uint64_t>(chosen);
    return;
  }
  const std::optional<uint32_t> weight_bits = scale_.WeightOfObject(plan.kind, address);
  if (!weight_bits) return;
  totals_[plan.kind].free_events += static_cast<uint64_t>(chosen) << *weight_bits;
  const ObjectTable::Place place = objects_[plan.kind].Find(address);
  if (!place.found()) {
    if (chosen) Unmatched({event, plan, address, *weight_bits});
    return;
  }
  const Allocation allocation = place.Get();
  if (!plan.cache.empty() && allocation.entry != kNotChosen) {
    const Origin* origin = &ledger_.origin(allocation.entry);
    if (std::exchange(plan.last_inferred, origin) != origin) {
      catalog_.InferCache(origin->id, plan.cache);
    }
  }
  End(allocation, {event, plan, address}, 0, true);
  place.Erase();
}

// The address stays taken, so that a real free, which only some paths report, finds it.
void LifetimeEngine::Impl::GiveUpObject(const Step& step) {
  if (step.address == 0) return;
  for (const Kind kind : {Kind::kSlab, Kind::kVmalloc}) {
    const ObjectTable::Place place = objects_[kind].Find(step.address);
    if (!place.found()) continue;
    End(place.Get(), step, 0, true);
    place.Put({step.address, step.event.time_ns, kNotChosen, step.event.cpu});
  }
}

}  // namespace kmem
