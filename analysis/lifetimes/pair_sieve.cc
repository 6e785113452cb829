#include "kmem/analysis/lifetimes/pair_sieve.h"

#include <algorithm>
#include <bit>

#include "kmem/format/chunk_events.h"
#include "kmem/format/intern_table.h"

namespace kmem {

bool PairSieve::Sift(const ChunkEvents& events, Batch& batch) {
  pairs_.reset();
  const uint64_t first_ns = events.extent().first_ns;
  const uint64_t last_ns = events.extent().last_ns;
  const std::vector<uint64_t>& changes = rules_.module_changes_ns;
  const auto change = std::upper_bound(changes.begin(), changes.end(), first_ns);
  if (!rules_.time.Contains(first_ns) || !rules_.time.Contains(last_ns)) return false;
  if ((change != changes.end() && *change <= last_ns) || !PlanShapes(batch)) return false;

  pairs_ = std::make_unique<SievedPairs>();
  pairs_->time_ns = first_ns;
  tallies_.assign(2 * shapes_.size(), {});
  kept_.Reset(events.size());
  BeginChains(events);

  const std::span<const LaneRun> runs = events.contexts();
  uint32_t place = 0;
  for (auto run = runs.begin(); run != runs.end();) {
    const bool other = batch.tasks[run->task].other;
    run = std::find_if(run, runs.end(),
                       [&](const LaneRun& next) { return batch.tasks[next.task].other != other; });
    const uint32_t end = std::prev(run)->end;
    PairUp(events, std::exchange(place, end), end, other ? 0 : 1);
  }
  if (!EndChains(events)) {
    pairs_.reset();
    return false;
  }

  CopyKept(events, batch.events);
  pairs_->by_shape.reserve(shapes_.size());
  for (size_t tally = 1; tally < tallies_.size(); tally += 2) {
    pairs_->by_shape.push_back(tallies_[tally].ends);
  }
  return true;
}

bool PairSieve::PlanShapes(const Batch& batch) {
  shapes_.clear();
  for (const Shape& shape : batch.shapes) {
    const Schema& schema = *schemas_.Find(shape.schema);
    const KmemFields& fields = fields_.try_emplace(shape.schema, schema).first->second;
    ShapeRule& rule = shapes_.emplace_back();
    if (!rules_.kinds.ChangedBy(fields.role)) continue;
    rule.treatment = Treatment::kKept;
    if (fields.effect->kind != Kind::kSlab) continue;
    if (fields.ptr != schema.address_field) return false;
    if (fields.effect->allocates) {
      const bool special =
          batch.Value(shape, *fields.bytes_alloc) > rules_.largest_kmalloc_class ||
          (fields.node && static_cast<int32_t>(batch.Value(shape, *fields.node)) >= 0);
      rule.treatment = special ? Treatment::kKeptAllocation : Treatment::kAllocation;
      continue;
    }
    rule.treatment = EndsKmalloc(fields.role) ? Treatment::kKfree : Treatment::kFree;
    // It leaves the address taken, until the real free.
    if (fields.role == EventRole::kRcuFree) rule.treatment = Treatment::kKeptAllocation;
    if (!fields.cache_name) continue;
    const auto name = static_cast<uint32_t>(batch.Value(shape, *fields.cache_name));
    if (!batch.strings[name].empty()) rule.cache = name + 1;
  }
  return true;
}

// This and EndChains take no branch on a chain's properties, which come in no order. That is why
// the table is not an InternTable, which branches on whether an item is new.
void PairSieve::BeginChains(const ChunkEvents& events) {
  const std::span<const uint64_t> addresses = events.addresses();
  latest_chains_.assign(std::bit_ceil(4 * addresses.size()), 0);  // Few probes need a second.
  const size_t mask = latest_chains_.size() - 1;
  chains_.resize(addresses.size());
  chains_[0] = {.last = events.places()[0]};
  uint64_t* taken = taken_.Room(addresses.size());
  for (const uint32_t first : events.fresh_places()) {
    const uint32_t mention = events.mentions()[first];
    const uint64_t address = addresses[mention];
    size_t at = static_cast<size_t>(MixHash(0, address) >> 32) & mask;
    while (std::min<uint64_t>(latest_chains_[at], addresses[latest_chains_[at]] ^ address) != 0) {
      at = (at + 1) & mask;
    }
    const uint32_t before = std::exchange(latest_chains_[at], mention);
    const bool is_object = address != 0 && address != kZeroSizePointer;
    const auto treatment = static_cast<uint32_t>(shapes_[events.shapes()[first]].treatment);
    static_assert(Treatment::kAllocation == Treatment{0} && Treatment::kFree == Treatment{1});
    const bool takes = (before | treatment | static_cast<uint32_t>(!is_object)) == 0;
    chains_[mention] = {first, Chain::kNone, before, static_cast<Treatment>(takes), is_object};
    *taken = address;
    taken += static_cast<size_t>(takes);
  }
  pairs_->taken.assign(taken_.data(), taken);
}

[[gnu::noinline]] void PairSieve::PairUp(const ChunkEvents& events, uint32_t first, uint32_t end,
                                         uint32_t in_scope) {
  const uint32_t* const shapes = events.shapes();
  const uint32_t* const mentions = events.mentions();
  const ShapeRule* const rules = shapes_.data();
  Chain* const chains = chains_.data();
  Tally* const tallies = tallies_.data();
  uint32_t frees = 0;
  for (uint32_t place = first; place < end; ++place) {
    const uint32_t shape = shapes[place];
    const ShapeRule& rule = rules[shape];
    Chain& chain = chains[mentions[place]];
    if (rule.treatment == Treatment::kAllocation) {
      if (chain.is_object) [[likely]] {
        if (chain.held != Chain::kNone) ++tallies[chain.held].ends.inferred_frees;
        chain.last = place;
        chain.held = 2 * shape + in_scope;
        continue;
      }
    } else if (rule.treatment <= Treatment::kKfree) {
      if (chain.held != Chain::kNone && chain.cleared_by >= rule.treatment) [[likely]] {
        const uint32_t held = std::exchange(chain.held, Chain::kNone);
        chain.last = place;
        ++frees;
        ++tallies[held].ends.frees;
        // A shape's frees seldom vary, so this order of the tests is the one that can be foreseen.
        if (rule.cache != tallies[held].last_cache) [[unlikely]] {
          tallies[held].last_cache = rule.cache;
          if (rule.cache != 0 && held % 2 != 0) {
            pairs_->caches.emplace_back(held / 2, rule.cache - 1);
          }
        }
        continue;
      }
      if (!chain.is_object) {
        pairs_->null_frees += in_scope;
        continue;
      }
    } else if (rule.treatment == Treatment::kDropped) {
      continue;
    }
    Pass(events, place, rule.treatment, chain);
  }
  pairs_->free_events += uint64_t{frees} * in_scope;
}

// Hands the event on to the engine, with the allocation that it may end.
[[gnu::noinline]] void PairSieve::Pass(const ChunkEvents& events, uint32_t place,
                                       Treatment treatment, Chain& chain) {
  kept_.Add(events.positions()[place]);
  if (treatment == Treatment::kKept || !chain.is_object) return;
  kept_.Add(events.positions()[chain.last],
            std::exchange(chain.held, Chain::kNone) != Chain::kNone);
  chain.last = place;
  chain.cleared_by = treatment == Treatment::kKeptAllocation
                         ? Treatment::kAllocation
                         : std::max(chain.cleared_by, treatment);
}

// Keeps the survivors. False if two chains of one address overlap in time, which ours never do,
// but another writer's may.
bool PairSieve::EndChains(const ChunkEvents& events) {
  const uint32_t* const positions = events.positions();
  size_t overlaps = 0;
  for (const uint32_t first : events.fresh_places()) {
    const Chain& chain = chains_[events.mentions()[first]];
    kept_.Add(positions[chain.last], chain.held != Chain::kNone);
    overlaps += static_cast<size_t>(positions[chains_[chain.before].last] > positions[first]);
  }
  return overlaps == 0;
}

// No sum depends on their exact times.
void PairSieve::CopyKept(const ChunkEvents& events, std::vector<Event>& kept) const {
  kept.reserve(events.size() / 4);  // Growing would touch twice the memory.
  kept.resize(kept_.size());
  Event* next = kept.data();
  kept_.ForEach([&](size_t position) { *next++ = events.At(position, pairs_->time_ns); });
}

}  // namespace kmem
