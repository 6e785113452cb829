#pragma once

#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>

#include "kmem/analysis/lifetimes/empty_results.h"
#include "kmem/analysis/lifetimes/engine.h"

namespace kmem {

// What the engine does with every event of one shape, worked out once for each batch.
struct ShapePlan {
  enum class Action : uint8_t {
    kUnplanned,
    kNothing,
    kAllocateObject,
    kFreeObject,
    kGiveUpObject,
    kPages,
    kMovePages,
  };

  Action action = Action::kUnplanned;
  Kind kind = Kind::kSlab;
  bool allocates = false;
  EventRole role = EventRole::kOther;
  bool page_is_pointer = false;  // The address is that of a `struct page`, and no pfn.
  bool page_beside_pfn = false;  // Event::address is `page`, and the pfn is in the shape.
  bool large = false;            // A kmalloc that bypasses the slabs.
  bool is_probe = false;
  uint8_t address_bytes = 8;
  uint32_t order = 0;
  // Where a writer kept the address in the shape.
  std::optional<uint64_t> fixed_address;
  std::optional<uint64_t> fixed_new_page;  // Likewise, of a move.

  // Of allocations, and filled in only for tasks in scope: naming the rest would be wasted work.
  const Origin* origin = nullptr;
  Ownership ownership;
  bool chosen = false;
  bool names_node = false;
  std::optional<EmptyResult> empty_result;
  // The entry of an earlier event, and what decided it.
  struct LastEntry {
    uint64_t mappings = 0;
    uint32_t user_stack = UINT32_MAX;
    EntryKey key;
    EntryId id{};
  };
  std::array<LastEntry, 2> last_entries;

  // Of the frees of objects.
  SiteId site = SiteId::kUnknown;
  std::string_view cache;
  const Origin* last_inferred = nullptr;  // The origin that was last told of this cache.
};

// Reads the kmem fields of shapes, and finds their origins.
class ShapePlanner {
 public:
  ShapePlanner(const EngineInputs& inputs, Catalog& catalog, LifetimeOptions options)
      : inputs_(inputs),
        catalog_(catalog),
        options_(options),
        owners_(catalog, inputs.allocator_frames.more()) {}

  const Schema& SchemaOf(const Shape& shape) const { return *inputs_.schemas.Find(shape.schema); }
  const KmemFields& FieldsOf(SchemaId schema);
  bool Matters(const Shape& shape);  // Its plan would be to do something.
  ShapePlan Plan(const Batch& batch, const Shape& shape, uint64_t time_ns);
  void AddOrigin(const Batch& batch, const Shape& shape, uint64_t time_ns, ShapePlan& plan);
  // For a plan that has its origin.
  EmptyResult ExplainEmpty(const Batch& batch, const Shape& shape, uint64_t time_ns,
                           const ShapePlan& plan);

  uint64_t LargestKmallocClass() const { return kmem::LargestKmallocClass(inputs_.facts.target); }
  uint64_t BytesOfOrder(uint32_t order) const;

 private:
  // The raw values that decide an origin. Looking these up is much quicker than building it.
  using OriginKey = std::array<uint64_t, 9>;
  struct OriginKeyHash {
    size_t operator()(const OriginKey& key) const;
  };
  struct KnownOrigin {
    OriginId id{};
    bool chosen = false;
  };

  AllocatorFrames::Caller FindCaller(const Batch& batch, const Shape& shape, uint64_t time_ns,
                                     Kind kind);
  OriginFacts FactsOf(const Origin& origin, const Shape& shape);
  std::optional<bool> IsAccounted(const Origin& origin, const Batch& batch, const Shape& shape);
  uint64_t NumberOfString(const std::string& text);
  Origin MakeOrigin(const Batch& batch, const Shape& shape, AllocatorFrames::Caller caller,
                    const ShapePlan& plan);

  EngineInputs inputs_;
  Catalog& catalog_;
  LifetimeOptions options_;
  OwnerFinder owners_;
  std::optional<bool> follows_ranges_;
  std::deque<std::optional<KmemFields>> fields_;  // By schema id.
  boost::unordered_flat_map<OriginKey, KnownOrigin, OriginKeyHash> origins_;
  boost::unordered_flat_map<std::string, uint64_t> string_numbers_;
};

}  // namespace kmem
