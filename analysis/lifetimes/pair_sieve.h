#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "kmem/analysis/lifetimes/lifetime.h"
#include "kmem/format/chunk.h"
#include "kmem/format/position_set.h"
#include "kmem/format/scratch_array.h"
#include "kmem/reader/capture.h"

namespace kmem {

// The slab objects that were born and died within one chunk, as sums by shape.
struct SievedPairs : SieveFindings {
  struct Ends {
    uint32_t frees = 0;
    uint32_t inferred_frees = 0;
  };

  uint64_t time_ns = 0;  // Within the chunk.
  // By the allocation's shape. Like the counts below, these leave out tasks that are out of scope.
  std::vector<Ends> by_shape;
  std::vector<std::pair<uint32_t, uint32_t>> caches;  // A shape, and a string that its frees named.
  // Where the chunk's first event is an allocation, which ends whatever an earlier chunk left.
  std::vector<uint64_t> taken;
  uint64_t free_events = 0;
  uint64_t null_frees = 0;
};

// Most objects die soon, on the CPU where they were born. This pairs them on the thread that
// decodes their chunk, so that the one ordered pass sees only the rest.
//
// A *chain* is the events of one lane that share a mention of an address. Of each it keeps what
// ends whatever was there before: the first free and the allocation before it, or only a note in
// `taken`. It also keeps the last allocation, if that survives. What lies between changes nothing
// for any other event, so the engine's result is the same with the sieve and without it.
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

  bool Sift(const ChunkEvents& events, Batch& batch) override;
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
  struct Chain {
    static constexpr uint32_t kNone = UINT32_MAX;

    uint32_t last = 0;      // The place of its last slab event, or else of its first event.
    uint32_t held = kNone;  // The tally of that, if it is an allocation that is held back.
    uint32_t before = 0;    // The previous chain of its address, or 0.
    Treatment cleared_by = Treatment::kAllocation;  // The strongest free that the engine knows of.
    bool is_object = false;                         // Neither NULL nor the zero-size pointer.
  };

  bool PlanShapes(const Batch& batch);
  void BeginChains(const ChunkEvents& events);
  void PairUp(const ChunkEvents& events, uint32_t first, uint32_t end, uint32_t in_scope);
  void Pass(const ChunkEvents& events, uint32_t place, Treatment treatment, Chain& chain);
  bool EndChains(const ChunkEvents& events);
  void CopyKept(const ChunkEvents& events, std::vector<Event>& kept) const;

  const SchemaSet& schemas_;
  const Rules& rules_;
  boost::unordered_flat_map<SchemaId, KmemFields> fields_;

  std::unique_ptr<SievedPairs> pairs_;
  std::vector<ShapeRule> shapes_;
  std::vector<Tally> tallies_;
  std::vector<Chain> chains_;            // By mention.
  std::vector<uint32_t> latest_chains_;  // A hash table, by address.
  ScratchArray<uint64_t> taken_;
  PositionSet kept_;
};

}  // namespace kmem
