#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include "kmem/analysis/lifetimes/engine.h"
#include "kmem/analysis/lifetimes/large_kmallocs.h"
#include "kmem/analysis/lifetimes/object_table.h"
#include "kmem/analysis/lifetimes/page_table.h"
#include "kmem/analysis/lifetimes/pair_sieve.h"
#include "kmem/analysis/lifetimes/sample_scale.h"
#include "kmem/analysis/lifetimes/shape_plan.h"
#include "kmem/format/intern_table.h"

namespace kmem {

// engine.cc takes batches and gives results, engine_events.cc applies each event and follows
// objects, and engine_pages.cc follows page frames.
class LifetimeEngine::Impl {
 public:
  Impl(const EngineInputs& inputs, Catalog& catalog, LifetimeOptions options,
       std::vector<LifetimeObserver*> observers)
      : inputs_(inputs),
        catalog_(catalog),
        options_(options),
        observers_(std::move(observers)),
        planner_(inputs, catalog, options),
        name_tasks_(options.details.task || options.details.cgroup || inputs.filter.NamesTasks()),
        detailed_(options.details.stack || options.details.task || options.details.cpu ||
                  options.details.cgroup || (options.carried && inputs.facts.recording.carried)),
        scale_(inputs.facts.recording, options, catalog, ledger_) {}

  void AddCarried(const Batch& batch, const Batch* next);
  void ApplyScan(const ScanSource& for_each_part, uint64_t time_ns);
  void KeepForRecorder(Marker mark, const PerKind<Sampling>& samples);
  size_t CountHeld() const;
  size_t entry_count() const { return ledger_.ids().count; }
  void Drain(
      const std::function<void(const Allocation&, const Origin&, uint32_t, uint32_t)>& visit);
  void Add(const Batch& batch, const Batch* next, const SievedPairs* pairs);
  void ReportOutstanding();
  LifetimeTotals& Totals();

 private:
  // What the filter did not choose is followed all the same, so that its free is not "unmatched".
  static constexpr EntryId kNotChosen{Ledger::kMostEntries};

  struct TaskPlan {
    uint64_t until_ns = 0;
    TaskId id = TaskId::kUnknown;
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
    uint32_t weight_bits = 0;

    Free AsFree() const {
      return {address,   event.time_ns, event.cpu,  plan.role,  plan.allocates,
              plan.site, plan.cache,    plan.order, weight_bits};
    }
  };

  struct StackKeyHash {
    size_t operator()(const std::pair<uint64_t, uint64_t>& key) const {
      return static_cast<size_t>(MixHash(key.first, key.second));
    }
  };

  uint64_t PageSize() const { return inputs_.facts.target.page_size.value_or(0); }

  uint32_t PagesOfPointerBlock(const Allocation& block) const {
    return block.entry == kNotChosen ? 0 : uint32_t{1} << ledger_.origin(block.entry).order;
  }

  void PlanTask(const Event& event, TaskPlan& plan);
  void ApplyAll(std::span<const Event> events);
  [[gnu::always_inline]] inline void Apply(const Event& event);
  void EndTaken(std::span<const uint64_t> addresses);
  void AddPairs(const SievedPairs& pairs);
  void AddOrigin(const Shape& shape, uint64_t time_ns, ShapePlan& plan);

  [[gnu::always_inline]] EntryId DetailedEntry(const Event& event, ShapePlan& plan) {
    TaskPlan& task = tasks_[event.task];
    const uint32_t user_stack = options_.details.stack ? event.user_stack : 0;
    if (user_stack != 0 && event.time_ns >= task.mappings_until_ns) [[unlikely]] {
      const int32_t pid = batch_->tasks[event.task].pid;
      task.mappings = inputs_.history.MappingVersion(pid, event.time_ns);
      task.mappings_until_ns = inputs_.history.NextMappingChange(pid, event.time_ns);
    }
    const uint64_t mappings = user_stack != 0 ? task.mappings : 0;
    const uint32_t cpu = options_.details.cpu ? event.cpu : kUnknownCpu;
    const uint32_t mark = marker_ ? marker_(*batch_, event) : mark_;
    // Two CPUs that run the same code take turns, so each has its own memory of the last entry.
    ShapePlan::LastEntry& last = plan.last_entries[event.cpu % plan.last_entries.size()];
    if (last.user_stack != user_stack || last.mappings != mappings || last.key.task != task.id ||
        last.key.cpu != cpu || last.key.mark != mark) {
      const EntryKey key{
          plan.origin->id, LookUpStack(event, mappings), task.id, cpu, plan.ownership, mark};
      last = {mappings, user_stack, key, ledger_.Intern(key, *plan.origin)};
    }
    return last.id;
  }

  StackId LookUpStack(const Event& event, uint64_t mappings);

  // Its entry is kNotChosen unless the whole filter chooses it.
  [[gnu::always_inline]] Allocation Describe(const Event& event, ShapePlan& plan, uint64_t address,
                                             bool chosen) {
    if (chosen && plan.origin == nullptr) [[unlikely]] {
      AddOrigin(batch_->shapes[event.shape], event.time_ns, plan);
    }
    EntryId entry = kNotChosen;
    if (chosen && plan.chosen) {
      entry = detailed_ ? DetailedEntry(event, plan) : plan.last_entries.front().id;
    }
    return {address, event.time_ns, entry, event.cpu};
  }

  [[gnu::always_inline]] void Weigh(Allocation& allocation, uint32_t weight_bits) {
    if (weight_bits != 0 && allocation.entry != kNotChosen) scale_.Weigh(allocation, weight_bits);
  }

  [[gnu::always_inline]] void Begin(const Allocation& allocation) {
    if (allocation.entry == kNotChosen) return;
    ++ledger_.counts(allocation.entry).allocations;
    for (LifetimeObserver* observer : observers_) {
      observer->OnAllocate(allocation, ledger_.origin(allocation.entry));
    }
  }

  // `by` frees it, or takes its place. `pages` is 0 for an object.
  [[gnu::always_inline]] void End(const Allocation& allocation, const Step& by, uint32_t pages,
                                  bool last) {
    if (allocation.entry == kNotChosen) return;
    Ledger::Counts& counts = ledger_.counts(allocation.entry);
    if (ledger_.has_estimates()) scale_.End(allocation, pages);
    if (pages != 0) counts.pages_freed += pages;
    if (last && by.plan.allocates) ++counts.inferred_frees;
    if (last && !by.plan.allocates) {
      ++counts.frees;
      counts.pingpong += static_cast<uint64_t>(IsPingpong(allocation.cpu, by.event.cpu));
    }
    if (observers_.empty()) return;
    const Origin& origin = ledger_.origin(allocation.entry);
    const Free free = by.AsFree();
    const uint64_t bytes = pages == 0 ? origin.bytes_allocated : pages * PageSize();
    for (LifetimeObserver* observer : observers_) {
      observer->OnFree(allocation, origin, free, {bytes, pages, last});
    }
  }

  void ReturnNothing(const Event& event, ShapePlan& plan, bool chosen);

  [[gnu::always_inline]] void Unmatched(const Step& step) {
    totals_[step.plan.kind].unmatched_frees += uint64_t{1} << step.weight_bits;
    for (LifetimeObserver* observer : observers_) observer->OnUnmatchedFree(step.AsFree());
  }

  bool IsOtherNode(int32_t wanted, uint32_t cpu) const;
  [[gnu::always_inline]] inline void AllocateObject(const Event& event, ShapePlan& plan,
                                                    uint64_t address, bool chosen);
  [[gnu::always_inline]] inline void FreeObject(const Event& event, ShapePlan& plan,
                                                uint64_t address, bool chosen);
  void GiveUpObject(const Step& step);

  void BeginMove(const Step& step);
  bool FinishMove(const Step& step);
  void MoveFrames(const Step& step, uint64_t from_pfn, uint64_t to_pfn, uint64_t first,
                  uint64_t end);
  void ApplyPageEvent(const Event& event, ShapePlan& plan, uint64_t address, bool chosen);
  bool ReleaseFrames(const Step& step);
  bool ReleasePointerBlock(const Step& step);
  void BeginPointerBlock(Allocation allocation, Kind kind);

  EngineInputs inputs_;
  Catalog& catalog_;
  LifetimeOptions options_;
  std::vector<LifetimeObserver*> observers_;
  ShapePlanner planner_;
  bool name_tasks_;
  bool detailed_;  // An origin may have several entries.
  LifetimeTotals totals_;
  Ledger& ledger_ = totals_.ledger;
  SampleScale scale_;
  Marker marker_;
  uint32_t mark_ = 0;  // Without a marker.

  PerKind<ObjectTable> objects_;  // For pages, only the blocks that have no pfn.
  PageTable pages_;
  boost::unordered_flat_map<uint64_t, uint64_t> moves_;  // From an old pfn, until its free.
  LargeKmallocs large_kmallocs_{planner_};

  // Of the batch being applied.
  const Batch* batch_ = nullptr;
  std::vector<uint8_t> wanted_;  // By shape: 1 or 0.
  std::vector<ShapePlan> plans_;
  std::vector<TaskPlan> tasks_;
  boost::unordered_flat_map<std::pair<uint64_t, uint64_t>, StackId, StackKeyHash> stacks_;
};

}  // namespace kmem
