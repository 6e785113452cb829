#include "kmem/analysis/lifetimes/outstanding_keeper.h"

#include <algorithm>
#include <bit>

#include "kmem/analysis/lifetimes/engine.h"
#include "kmem/analysis/lifetimes/kept_modules.h"
#include "kmem/analysis/lifetimes/sample_scale.h"

namespace kmem {
namespace {

constexpr size_t kKeptBatchEvents = size_t{1} << 14;
constexpr size_t kFewestEntriesBetweenRenewals = size_t{1} << 15;
constexpr size_t kKeeperRecordsBetweenCompactions = 4096;

// The engine's numbers for origins and tasks only grow, so from time to time a new one takes over
// what is outstanding.
struct KeeperGeneration {
  KeeperGeneration(const Facts& facts, const SchemaSet& schemas,
                   const std::optional<PageLayout>& layout, const History* history)
      : kept(schemas, history),
        engine({facts, schemas, layout, no_history, filter, frames}, catalog, {}, {}) {}

  std::vector<SymbolListing> no_listings;
  History no_history;
  Filter filter;
  AllocatorFrames frames;
  Names names{no_listings, no_history};
  Catalog catalog{names, no_history};
  KeptEvents kept;
  LifetimeEngine engine;
};

template <typename Visit>
void ForEachKeptSpan(std::span<const KeptAllocation> all, Visit visit) {
  for (size_t first = 0; first < all.size(); first += kKeptBatchEvents) {
    visit(all.subspan(first, std::min(kKeptBatchEvents, all.size() - first)));
  }
}

}  // namespace

struct OutstandingKeeper::State {
  std::optional<size_t> most;
  Facts facts;
  SchemaSet schemas;
  std::optional<PageLayout> layout;
  History history;  // Of tasks alone.
  KeptModules modules;
  Carried carried;               // As it is now.
  std::optional<Carried> begun;  // As it was when this segment began.
  bool segment_is_new = false;
  std::unique_ptr<KeeperGeneration> generation;
  size_t renew_at_entries = kFewestEntriesBetweenRenewals;
  size_t renew_at_modules = 0;
  std::span<const uint32_t> marks;  // Of the batch that is being taken over.

  void BeginGeneration() {
    generation =
        std::make_unique<KeeperGeneration>(facts, schemas, layout, most ? &history : nullptr);
    generation->engine.KeepForRecorder(
        [this](const Batch& batch, const Event& event) {
          if (marks.empty()) return generation->kept.Mark(batch, event);
          return marks[static_cast<size_t>(&event - batch.events.data())];
        },
        SamplesOfCarried(carried));
  }

  bool IsInSample(const KeptAllocation& one, const PerKind<Sampling>& samples) const {
    const auto kind = static_cast<Kind>(one.kind);
    return kind == Kind::kPage ? samples[kind].KeepsBlock(one.address, one.order)
                               : samples[kind].KeepsPointer(one.address);
  }

  // In time order, with blocks in aligned pieces.
  std::vector<KeptAllocation> TakeAllocations() const {
    std::vector<KeptAllocation> all;
    all.reserve(generation->engine.CountHeld());
    generation->engine.Drain(
        [&](const Allocation& allocation, const Origin& origin, uint32_t mark, uint32_t frames) {
          KeptAllocation one{allocation.time_ns, allocation.address, mark};
          one.cpu = allocation.cpu + 1;
          one.kind = static_cast<uint32_t>(origin.kind);
          one.order = origin.order;
          if (frames == 0) all.push_back(one);
          for (; frames != 0; frames -= 1U << one.order, one.address += 1U << one.order) {
            one.order = std::countr_zero(one.address | std::bit_floor(frames));
            all.push_back(one);
          }
        });
    std::sort(all.begin(), all.end(), [](const KeptAllocation& a, const KeptAllocation& b) {
      return std::pair(a.time_ns, a.address) < std::pair(b.time_ns, b.address);
    });
    return all;
  }

  // Leaves a quarter of the room free, so that the next renewal is far off.
  void Thin(std::vector<KeptAllocation>& all) {
    const std::array bits = {&carried.slab_bits, &carried.page_bits, &carried.vmalloc_bits,
                             &carried.percpu_bits};
    while (all.size() > *most - *most / 4) {
      std::array<size_t, kKinds.size()> counts{};
      for (const KeptAllocation& one : all)
        counts[one.kind] += *bits[one.kind] < Sampling::kMostBits;
      const auto* fullest = std::max_element(counts.begin(), counts.end());
      if (*fullest == 0) return;
      ++*bits[static_cast<size_t>(fullest - counts.begin())];
      const PerKind<Sampling> samples = SamplesOfCarried(carried);
      std::erase_if(all, [&](const KeptAllocation& one) { return !IsInSample(one, samples); });
    }
  }

  void SendPrehistory(std::span<const KeptAllocation> all, const KeptEvents& kept,
                      Sink& sink) const {
    std::vector<HistoryRecord> of_modules = modules.Records();
    std::stable_sort(of_modules.begin(), of_modules.end(),
                     [](const auto& a, const auto& b) { return a.time_ns < b.time_ns; });
    auto module = of_modules.begin();
    boost::unordered_flat_map<int32_t, const KeptEvents::Doer*> threads;
    boost::unordered_flat_map<int32_t, const KeptEvents::Doer*> processes;
    std::vector<HistoryRecord> records;
    for (const KeptAllocation& one : all) {
      for (; module != of_modules.end() && module->time_ns <= one.time_ns; ++module) {
        records.push_back(*module);
      }
      const KeptEvents::Doer& doer = kept.doer(one.mark);
      const KeptEvents::Doer* last = std::exchange(processes[doer.pid], &doer);
      if (doer.comm.empty() ||
          (std::exchange(threads[doer.tid], &doer) == &doer && last->cgroup == doer.cgroup)) {
        continue;
      }
      records.push_back({one.time_ns, TaskName{doer.pid, doer.tid, doer.comm, false, doer.cgroup}});
      if (records.size() >= kKeptBatchEvents / 2) sink.AddPrehistory(std::exchange(records, {}));
    }
    records.insert(records.end(), module, of_modules.end());
    sink.AddPrehistory(records);
  }

  // With a sink, it also sends what is outstanding there.
  void Renew(Sink* sink) {
    std::vector<KeptAllocation> all = TakeAllocations();
    if (sink == nullptr) Thin(all);
    const std::unique_ptr<KeeperGeneration> old = std::move(generation);
    modules.KeepFor(all, old->kept);
    if (sink != nullptr) {
      for (const SymbolListing& listing : modules.ListingsOfUnloaded()) sink->AddSymbols(listing);
      SendPrehistory(all, old->kept, *sink);
    }
    BeginGeneration();
    boost::unordered_flat_map<uint32_t, uint32_t> new_marks;
    std::vector<uint32_t> of_batch;
    Batch batch;
    ForEachKeptSpan(all, [&](std::span<const KeptAllocation> some) {
      MakeKeptBatch(some, old->kept, schemas, layout, batch);
      if (sink != nullptr) sink->AddCarried(batch);
      of_batch.clear();
      for (const KeptAllocation& one : some) {
        const auto [known, added] = new_marks.try_emplace(one.mark);
        if (added) {
          known->second =
              generation->kept.Mark(old->kept.source(one.mark), old->kept.doer(one.mark));
        }
        of_batch.push_back(known->second);
      }
      marks = of_batch;
      generation->engine.Add(batch);
    });
    marks = {};
    const size_t entries = generation->engine.entry_count();
    renew_at_entries = entries + std::max(kFewestEntriesBetweenRenewals, all.size() / 4);
    renew_at_modules = modules.size() + 256;
  }
};

OutstandingKeeper::OutstandingKeeper(Sink& next, std::optional<size_t> most)
    : ForwardingSink(next), state_(new State{most}) {}

OutstandingKeeper::~OutstandingKeeper() = default;

void OutstandingKeeper::SetFacts(const Facts& facts) {
  State& state = *state_;
  const Recording& recording = facts.recording;
  if (!state.generation) {
    const Sampling sampling = recording.sampling.value_or(
        Sampling{0, std::hash<std::string>()(recording.id.value_or(""))});
    // A replay may begin with what an earlier keeper carried, which is no fuller than that left it.
    state.carried = recording.carried.value_or(Carried{.since_ns = recording.start_ns.value_or(0),
                                                       .seed = sampling.seed,
                                                       .slab_bits = sampling.bits,
                                                       .page_bits = sampling.bits});
  } else if (state.most && recording.segment != state.facts.recording.segment) {
    state.begun = state.carried;
    state.segment_is_new = true;
  }
  state.facts = facts;
  state.facts.recording.carried = state.begun;
  if (!state.generation) state.BeginGeneration();
  next().SetFacts(state.facts);
}

void OutstandingKeeper::SetPageLayout(const PageLayout& layout) {
  state_->layout = layout;
  next().SetPageLayout(layout);
}

void OutstandingKeeper::AddSchemas(std::span<const Schema> schemas) {
  for (const Schema& schema : schemas) state_->schemas.Add(schema);
  next().AddSchemas(schemas);
}

void OutstandingKeeper::AddSymbols(const SymbolListing& listing) {
  if (state_->most) state_->modules.AddSymbols(listing);
  next().AddSymbols(listing);
}

// A new segment's first records follow its description, and restate what holds.
void OutstandingKeeper::AddHistory(std::span<const HistoryRecord> records) {
  State& state = *state_;
  if (std::exchange(state.segment_is_new, false)) {
    next().AddHistory(records);
    state.Renew(&next());
    return;
  }
  for (const HistoryRecord& record : records) {
    if (!state.most) break;
    state.modules.AddRecord(record);
    state.carried.lost |= std::holds_alternative<Loss>(record.what);
    if (!std::holds_alternative<Mapping>(record.what)) state.history.Add(record);
  }
  next().AddHistory(records);
}

void OutstandingKeeper::AddEvents(const Batch& batch) {
  next().AddEvents(batch);
  State& state = *state_;
  state.generation->kept.BeginBatch(batch);
  LifetimeEngine& engine = state.generation->engine;
  engine.Add(batch);
  if (!state.most) return;
  if (state.history.records_since_compaction() > kKeeperRecordsBetweenCompactions) {
    state.history.Compact();
  }
  if (engine.CountHeld() > *state.most || engine.entry_count() > state.renew_at_entries ||
      state.modules.size() > state.renew_at_modules) {
    state.Renew(nullptr);
  }
}

std::vector<Notice> OutstandingKeeper::notices() const {
  const std::optional<Notice> thinned = ThinnedNotice(state_->facts.recording, state_->carried);
  return thinned ? std::vector{*thinned} : std::vector<Notice>();
}

size_t OutstandingKeeper::CountHeld() const { return state_->generation->engine.CountHeld(); }

void OutstandingKeeper::Drain(const std::function<void(const Held&)>& visit) {
  KeeperGeneration& generation = *state_->generation;
  generation.engine.Drain(
      [&](const Allocation& allocation, const Origin& origin, uint32_t mark, uint32_t frames) {
        if (origin.by_pointer) return;
        // A per-CPU object is known by the address of one copy.
        const std::optional<uint32_t> size_field =
            origin.kind == Kind::kPercpu
                ? state_->schemas.Find(generation.kept.source(mark).schema)->FieldIndex("size")
                : std::nullopt;
        const uint64_t bytes =
            size_field ? generation.kept.source(mark).values[*size_field] : origin.bytes_allocated;
        visit({origin.kind, allocation.address, frames != 0 ? frames : bytes, allocation.time_ns,
               generation.kept.source_number(mark)});
      });
  state_->BeginGeneration();
}

}  // namespace kmem
