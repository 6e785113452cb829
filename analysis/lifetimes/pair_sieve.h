#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "kmem/analysis/lifetimes/lifetime.h"
#include "kmem/format/chunk.h"
#include "kmem/format/intern_table.h"
#include "kmem/reader/capture.h"

namespace kmem {

// The slab objects that were born and died within one chunk, as sums by shape.
struct SievedPairs : SieveFindings {
  struct Ends {
    uint32_t frees = 0;
    uint32_t pingpong = 0;
    uint32_t inferred_frees = 0;
  };

  uint64_t time_ns = 0;  // Within the chunk.
  // By the allocation's shape. Like the counts below, these leave out tasks that are out of scope.
  std::vector<Ends> by_shape;
  std::vector<std::pair<uint32_t, uint32_t>> caches;  // A shape, and a string that its frees named.
  uint64_t free_events = 0;
  uint64_t null_frees = 0;
};

// Most objects die soon. This pairs them on the thread that decodes their chunk, in a table that
// fits the cache, so that the one ordered pass sees only the rest.
//
// Of each address it keeps the first free and the allocation before it, which end whatever an
// earlier chunk left there, and the last allocation if that survives. What lies between changes
// nothing for any other event, so the engine's result is the same with the sieve and without it.
class PairSieve : public EventSieve {
 public:
  struct Rules {
    KindSet kinds;
    uint64_t largest_kmalloc_class = 0;
    // A chunk that reaches beyond `time`, or in which names change, is left whole.
    TimeRange time;
    std::vector<uint64_t> module_changes_ns;  // In order.
  };

  // Both must outlive the sieve.
  PairSieve(const SchemaSet& schemas, const Rules& rules) : schemas_(schemas), rules_(rules) {}

  bool Begin(const Batch& batch, uint64_t first_ns, uint64_t last_ns) override;
  ChunkExtent Sift(ChunkEvents& events, std::vector<Event>& kept) override;
  std::unique_ptr<SieveFindings> TakeFindings() override { return std::move(pairs_); }

 private:
  enum class Treatment : uint8_t {
    kAllocation,
    kFree,
    kKfree,           // Unlike kFree, it also ends the wait for a large kmalloc's second report.
    kKeptAllocation,  // The engine must see each: a large kmalloc, or one that names a node.
    kKept,
    kDropped,
  };
  struct ShapeRule {
    Treatment treatment = Treatment::kDropped;
    uint32_t cache = 0;  // The string that a free names, plus 1; 0 for none.
  };
  // Each shape has two: one for tasks out of scope, which nobody reads, and one for those in it.
  struct Tally {
    SievedPairs::Ends ends;
    uint32_t last_cache = 0;
  };

  // What the chunk so far says of an address.
  struct Slot {
    Treatment cleared_by = Treatment::kAllocation;  // The strongest free that was kept, if any.
    bool held_back = false;                         // The rest is of that allocation.
    uint32_t tally = 0;
    uint32_t cpu = 0;
    uint32_t task = 0;
  };

  struct Visitor;

  uint32_t Number(uint64_t address);  // A small one, for the chunk's own use; 0 for 0.
  void Pass(const Event& event, Treatment treatment);
  void Release(uint32_t number);

  const SchemaSet& schemas_;
  const Rules& rules_;
  boost::unordered_flat_map<SchemaId, KmemFields> fields_;

  std::unique_ptr<SievedPairs> pairs_;
  std::vector<Event>* kept_ = nullptr;
  std::vector<ShapeRule> shapes_;
  std::vector<Tally> tallies_;
  InternTable numbers_;
  std::vector<uint64_t> addresses_;  // By number.
  std::vector<Slot> slots_;          // By number.
};

}  // namespace kmem
