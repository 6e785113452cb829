#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "kmem/analysis/lifetimes/kind.h"
#include "kmem/format/batch.h"
#include "kmem/format/bytes.h"
#include "kmem/format/facts.h"
#include "kmem/format/page_layout.h"

namespace kmem {

EventRole RoleOfEventName(std::string_view name);

// The role of a schema and the indexes of the fields that it has. An event that lacks a field
// which its role needs is kOther.
struct KmemFields {
  explicit KmemFields(const Schema& schema);

  EventRole role = EventRole::kOther;
  std::optional<Effect> effect;
  std::optional<uint32_t> call_site, ptr, bytes_req, bytes_alloc, gfp_flags, node, cache_name;
  std::optional<uint32_t> accounted;
  std::optional<uint32_t> pfn, page, order, migratetype, new_page;
  // It tells of a range of vmalloc's addresses, which may be a mapping. Both sizes are its `size`.
  bool is_range = false;
  std::optional<uint32_t> failed;
  bool is_probe = false;  // No tracepoint of the kernel's.
};

// Whether areas come from the tracepoints of ranges, for want of probe events.
bool KnowsAreasByRanges(const SchemaSet& schemas);

// The text that the kernel prints for the shape's GFP flags; empty if it has none.
std::optional<std::string> GfpText(const Batch& batch, const Shape& shape, const Schema& schema,
                                   const KmemFields& fields);

// "MOVABLE", or the number where the capture has no name for it.
std::string MigrateTypeName(const Target& target, int64_t migratetype);

std::optional<uint32_t> NodeOfCpu(const Target& target, uint32_t cpu);

// How many copies a per-CPU object has. Where the capture does not say, there are at least so many.
inline uint64_t PercpuCopies(const Target& target) {
  return std::max<uint64_t>(target.possible_cpus.value_or(0),
                            std::max<size_t>(target.cpus.size(), 1));
}

// Requests above this size bypass the slabs.
inline uint64_t LargestKmallocClass(const Target& target) {
  return 2 * target.page_size.value_or(4096);
}

// All ones in the field's own width.
inline bool IsFailedPfn(uint64_t pfn, size_t field_bytes) {
  return (pfn & AllOnes(field_bytes)) == AllOnes(field_bytes);
}

// The page that an event names. Both are empty for a failed allocation, and one of them where the
// layout does not say.
struct PageIdentity {
  std::optional<uint64_t> pfn;
  std::optional<uint64_t> page;
};
PageIdentity IdentifyPage(const Batch& batch, const Event& event, const Schema& schema,
                          const KmemFields& fields, const std::optional<PageLayout>& layout);

}  // namespace kmem
