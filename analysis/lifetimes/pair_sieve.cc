#include "kmem/analysis/lifetimes/pair_sieve.h"

#include <algorithm>

#include "kmem/format/chunk_events.h"

namespace kmem {
namespace {

// Numbers below this stand for NULL and the zero-size pointer, which hold nothing.
constexpr uint32_t kFirstObjectNumber = 2;

}  // namespace

bool PairSieve::Begin(const Batch& batch, uint64_t first_ns, uint64_t last_ns) {
  pairs_.reset();
  const std::vector<uint64_t>& changes = rules_.module_changes_ns;
  const auto change = std::upper_bound(changes.begin(), changes.end(), first_ns);
  if (!rules_.time.Contains(first_ns) || !rules_.time.Contains(last_ns)) return false;
  if (change != changes.end() && *change <= last_ns) return false;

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

  pairs_ = std::make_unique<SievedPairs>();
  pairs_->time_ns = first_ns;
  tallies_.assign(2 * shapes_.size(), {});
  numbers_.Clear();
  addresses_.clear();
  slots_.clear();
  Number(0);
  Number(kZeroSizePointer);
  return true;
}

[[gnu::noinline]] uint32_t PairSieve::Number(uint64_t address) {
  const auto fresh = static_cast<uint32_t>(slots_.size());
  const uint32_t number = numbers_.Intern(
      MixHash(0, address), fresh, [&](uint32_t known) { return addresses_[known] == address; });
  if (number == fresh) {
    addresses_.push_back(address);
    slots_.emplace_back();
  }
  return number;
}

// The decoder's loop has this inlined, and so it holds what the loop needs in registers.
struct PairSieve::Visitor {
  using Address = uint32_t;

  Address Number(uint64_t address) const { return sieve.Number(address); }

  [[gnu::always_inline]] void Add(uint64_t time_ns, Address number, uint32_t shape,
                                  const LaneContext& context) const {
    const ShapeRule& rule = shapes[shape];
    Slot& slot = slots[number];
    if (rule.treatment == Treatment::kAllocation) {
      if (number >= kFirstObjectNumber) [[likely]] {
        if (slot.held_back) ++tallies[slot.tally].ends.inferred_frees;
        slot.held_back = true;
        slot.tally = 2 * shape + context.in_scope;
        slot.cpu = context.cpu;
        slot.task = context.task;
        return;
      }
    } else if (rule.treatment <= Treatment::kKfree) {
      if (number < kFirstObjectNumber) {
        pairs.null_frees += context.in_scope;
        return;
      }
      if (slot.held_back && slot.cleared_by >= rule.treatment) [[likely]] {
        slot.held_back = false;
        return CountFree(slot, context, rule.cache);
      }
    } else if (rule.treatment == Treatment::kDropped) {
      return;
    }
    sieve.Pass({time_ns, number, shape, context.cpu, context.task, context.user_stack},
               rule.treatment);
  }

  [[gnu::always_inline]] void CountFree(const Slot& slot, const LaneContext& context,
                                        uint32_t cache) const {
    pairs.free_events += context.in_scope;
    Tally& tally = tallies[slot.tally];
    ++tally.ends.frees;
    if (slot.cpu != context.cpu) [[unlikely]] {
      tally.ends.pingpong += IsPingpong(slot.cpu, context.cpu) ? 1 : 0;
    }
    // A shape's frees seldom vary, so this order of the tests is the one that can be foreseen.
    if (cache != tally.last_cache) [[unlikely]] {
      tally.last_cache = cache;
      if (cache != 0 && slot.tally % 2 != 0) pairs.caches.emplace_back(slot.tally / 2, cache - 1);
    }
  }

  PairSieve& sieve;
  SievedPairs& pairs;
  const ShapeRule* shapes;
  Slot* slots;
  Tally* tallies;
};

ChunkExtent PairSieve::Sift(ChunkEvents& events, std::vector<Event>& kept) {
  kept.clear();
  kept.reserve(events.size() / 4);  // Growing would touch twice the memory.
  kept_ = &kept;
  slots_.reserve(kFirstObjectNumber + events.most_addresses());  // So that they do not move.
  const ChunkExtent extent =
      events.Visit(Visitor{*this, *pairs_, shapes_.data(), slots_.data(), tallies_.data()});
  for (uint32_t number = kFirstObjectNumber; number < slots_.size(); ++number) Release(number);
  pairs_->by_shape.reserve(shapes_.size());
  for (size_t tally = 1; tally < tallies_.size(); tally += 2)
    pairs_->by_shape.push_back(tallies_[tally].ends);
  return extent;
}

// Hands the event on to the engine, after the allocation that it may end.
[[gnu::noinline]] void PairSieve::Pass(const Event& event, Treatment treatment) {
  const auto number = static_cast<uint32_t>(event.address);
  if (treatment != Treatment::kKept) {
    Release(number);
    Treatment& cleared_by = slots_[number].cleared_by;
    cleared_by = treatment == Treatment::kKeptAllocation ? Treatment::kAllocation
                                                         : std::max(cleared_by, treatment);
  }
  kept_->emplace_back(event).address = addresses_[number];
}

// Hands on the allocation that is held back, if there is one. No sum depends on its exact time.
void PairSieve::Release(uint32_t number) {
  Slot& slot = slots_[number];
  if (!std::exchange(slot.held_back, false)) return;
  kept_->push_back({pairs_->time_ns, addresses_[number], slot.tally / 2, slot.cpu, slot.task});
}

}  // namespace kmem
