#include "kmem/analysis/lifetimes/pair_sieve.h"

#include <algorithm>

namespace kmem {
namespace {

// Numbers below this stand for NULL and the zero-size pointer, which hold nothing.
constexpr uint32_t kFirstObjectNumber = 2;

}  // namespace

bool PairSieve::Begin(const Batch& batch, uint64_t first_ns, uint64_t last_ns) {
  sieved_ = false;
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

  in_scope_.clear();
  for (const Task& task : batch.tasks) in_scope_.push_back(task.other ? 0 : 1);
  pairs_ = {.time_ns = first_ns, .by_shape = std::vector<SievedPairs::Ends>(shapes_.size())};
  numbers_.clear();
  addresses_.clear();
  slots_.clear();
  Number(0);
  Number(kZeroSizePointer);
  return sieved_ = true;
}

uint32_t PairSieve::Number(uint64_t address) {
  const auto [known, added] = numbers_.try_emplace(address, static_cast<uint32_t>(slots_.size()));
  if (added) {
    addresses_.push_back(address);
    slots_.emplace_back();
  }
  return known->second;
}

void PairSieve::Add(std::span<const Event> events, std::vector<Event>& kept) {
  for (const Event& event : events) {
    const auto number = static_cast<uint32_t>(event.address);
    const ShapeRule rule = shapes_[event.shape];
    Slot& slot = slots_[number];
    if (rule.treatment == Treatment::kAllocation && number >= kFirstObjectNumber) {
      if (slot.held_back && slot.in_scope) ++pairs_.by_shape[slot.shape].inferred_frees;
      slot = {slot.cleared_by, true,      in_scope_[event.task] != 0,
              event.shape,     event.cpu, event.task};
    } else if (rule.treatment == Treatment::kFree || rule.treatment == Treatment::kKfree) {
      if (slot.held_back && slot.cleared_by >= rule.treatment) {
        CountFree(slot, event, rule.cache);
        slot.held_back = false;
      } else if (number < kFirstObjectNumber) {
        pairs_.null_frees += in_scope_[event.task];
      } else {
        Release(number, kept);
        Keep(event, kept);
        slot.cleared_by = std::max(slot.cleared_by, rule.treatment);
      }
    } else if (rule.treatment != Treatment::kDropped) {
      if (rule.treatment == Treatment::kKeptAllocation) {
        Release(number, kept);
        slot = {};
      }
      Keep(event, kept);
    }
  }
}

void PairSieve::End(std::vector<Event>& kept) {
  for (uint32_t number = kFirstObjectNumber; number < slots_.size(); ++number) {
    Release(number, kept);
  }
}

void PairSieve::Keep(const Event& event, std::vector<Event>& kept) {
  kept.emplace_back(event).address = addresses_[static_cast<uint32_t>(event.address)];
}

// Hands on the allocation that is held back, if there is one. No sum depends on its exact time.
void PairSieve::Release(uint32_t number, std::vector<Event>& kept) {
  Slot& slot = slots_[number];
  if (!std::exchange(slot.held_back, false)) return;
  kept.push_back({pairs_.time_ns, addresses_[number], slot.shape, slot.cpu, slot.task});
}

[[gnu::always_inline]] inline void PairSieve::CountFree(const Slot& slot, const Event& event,
                                                        uint32_t cache) {
  pairs_.free_events += in_scope_[event.task];
  if (!slot.in_scope) return;
  SievedPairs::Ends& ends = pairs_.by_shape[slot.shape];
  ++ends.frees;
  ends.pingpong += static_cast<uint32_t>(IsPingpong(slot.cpu, event.cpu));
  if (cache != ends.last_cache && cache != 0) [[unlikely]] {
    ends.last_cache = cache;
    pairs_.caches.emplace_back(slot.shape, cache - 1);
  }
}

}  // namespace kmem
