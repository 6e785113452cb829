#include "kmem/analysis/lifetimes/engine.h"

#include <boost/unordered/unordered_flat_map.hpp>

#include "kmem/analysis/lifetimes/large_kmallocs.h"
#include "kmem/analysis/lifetimes/object_table.h"
#include "kmem/analysis/lifetimes/page_table.h"
#include "kmem/analysis/lifetimes/pair_sieve.h"
#include "kmem/analysis/lifetimes/sample_scale.h"
#include "kmem/analysis/lifetimes/scan_judge.h"
#include "kmem/analysis/lifetimes/shape_plan.h"
#include "kmem/format/intern_table.h"
#include "kmem/format/prefetch.h"

namespace kmem {
namespace {

// What the filter did not choose is followed all the same, so that its free is not "unmatched".
constexpr EntryId kNotChosen{Ledger::kMostEntries};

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
        name_tasks_(options.details.task || options.details.cgroup || inputs.filter.NamesTasks()),
        detailed_(options.details.stack || options.details.task || options.details.cpu ||
                  options.details.cgroup || (options.carried && inputs.facts.recording.carried)),
        scale_(inputs.facts.recording, options, catalog, ledger_) {}

  void AddCarried(const Batch& batch, const Batch* next) {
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

  void ApplyScan(const ScanSource& for_each_part, uint64_t time_ns) {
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

  void KeepForRecorder(Marker mark, const PerKind<Sampling>& samples) {
    marker_ = std::move(mark);
    detailed_ = true;
    scale_.OnlySelect(samples);
  }

  size_t CountHeld() const {
    size_t count = pages_.size();
    for (const ObjectTable& table : objects_.values) count += table.size();
    return count;
  }
  size_t entry_count() const { return ledger_.ids().count; }

  template <typename Visit>
  void Drain(const Visit& visit) {
    const auto give = [&](Allocation allocation, uint64_t address, uint32_t frames) {
      if (allocation.entry == kNotChosen) return;
      allocation.address = address;
      visit(allocation, ledger_.origin(allocation.entry), ledger_.key(allocation.entry).mark,
            frames);
    };
    pages_.ForEachStretch(give);
    pages_ = {};
    for (ObjectTable& table : objects_.values) {
      table.Drain([&](const Allocation& allocation) { give(allocation, allocation.address, 0); });
    }
  }

  void Add(const Batch& batch, const Batch* next, const SievedPairs* pairs) {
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

  void ReportOutstanding() {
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

  LifetimeTotals& Totals() {
    for (Amounts& sum : totals_.values) sum = {};
    for (const EntryId id : ledger_.ids()) {
      if (ledger_.key(id).mark == 0) totals_[ledger_.origin(id).kind].Add(ledger_.amounts(id));
    }
    return totals_;
  }

 private:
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

  void PlanTask(const Event& event, TaskPlan& plan) {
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
    plan.until_ns =
        std::min(plan.until_ns, inputs_.history.NextCommChange(task.tid, event.time_ns));
  }

  // First picks the events of a block that matter, without a branch. Neither a batch nor the table
  // fits the nearer caches, so each step has a later slot fetched, and a part of the next block.
  [[gnu::noinline]] void ApplyAll(std::span<const Event> events) {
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
  void EndTaken(std::span<const uint64_t> addresses) {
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

  void AddPairs(const SievedPairs& pairs) {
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
      if (plans_[shape].chosen)
        catalog_.InferCache(plans_[shape].origin->id, batch_->strings[name]);
    }
  }

  void AddOrigin(const Shape& shape, uint64_t time_ns, ShapePlan& plan) {
    planner_.AddOrigin(*batch_, shape, time_ns, plan);
    if (plan.chosen && !detailed_) {
      plan.last_entries.front().id =
          ledger_.Intern({.origin = plan.origin->id, .ownership = plan.ownership}, *plan.origin);
    }
  }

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

  StackId LookUpStack(const Event& event, uint64_t mappings) {
    const uint64_t parts =
        uint64_t{batch_->shapes[event.shape].kernel_stack} << 32 | event.user_stack;
    if (parts == 0 || !options_.details.stack) return StackId::kNone;
    const auto [known, added] = stacks_.try_emplace({parts, mappings});
    if (added) known->second = catalog_.StackOf(*batch_, event);
    return known->second;
  }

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

  void ReturnNothing(const Event& event, ShapePlan& plan, bool chosen) {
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

  [[gnu::always_inline]] void Unmatched(const Step& step) {
    totals_[step.plan.kind].unmatched_frees += uint64_t{1} << step.weight_bits;
    for (LifetimeObserver* observer : observers_) observer->OnUnmatchedFree(step.AsFree());
  }

  bool IsOtherNode(int32_t wanted, uint32_t cpu) const {
    const std::optional<uint32_t> own = NodeOfCpu(inputs_.facts.target, cpu);
    return own && *own != static_cast<uint32_t>(wanted);
  }

  [[gnu::always_inline]] void AllocateObject(const Event& event, ShapePlan& plan, uint64_t address,
                                             bool chosen) {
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

  [[gnu::always_inline]] void FreeObject(const Event& event, ShapePlan& plan, uint64_t address,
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
  void GiveUpObject(const Step& step) {
    if (step.address == 0) return;
    for (const Kind kind : {Kind::kSlab, Kind::kVmalloc}) {
      const ObjectTable::Place place = objects_[kind].Find(step.address);
      if (!place.found()) continue;
      End(place.Get(), step, 0, true);
      place.Put({step.address, step.event.time_ns, kNotChosen, step.event.cpu});
    }
  }

  // The event does not tell the folio's size, but the free of its old place soon will.
  void BeginMove(const Step& step) {
    const std::optional<uint64_t> from = inputs_.page_layout->PageToPfn(step.address);
    const std::optional<uint64_t> to =
        inputs_.page_layout->PageToPfn(step.plan.fixed_new_page.value_or(step.event.address));
    if (!from || !to || from == to || scale_.pages().bits != 0) return;
    MoveFrames(step, *from, *to, 0, 1);
    moves_[*from] = *to;
  }

  // Whether the event is the free that ends a move.
  bool FinishMove(const Step& step) {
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
  void MoveFrames(const Step& step, uint64_t from_pfn, uint64_t to_pfn, uint64_t first,
                  uint64_t end) {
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

  void ApplyPageEvent(const Event& event, ShapePlan& plan, uint64_t address, bool chosen) {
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
  bool ReleaseFrames(const Step& step) {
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
  bool ReleasePointerBlock(const Step& step) {
    const ObjectTable::Place place = objects_[step.plan.kind].Find(step.address);
    if (!place.found()) return false;
    End(place.Get(), step, PagesOfPointerBlock(place.Get()), true);
    place.Erase();
    return true;
  }

  void BeginPointerBlock(Allocation allocation, Kind kind) {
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
