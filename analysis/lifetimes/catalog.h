#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/analysis/lifetimes/kmem_event.h"
#include "kmem/analysis/names/names.h"

namespace kmem {

// Small dense numbers that hold for a whole replay, so that views can keep sums in vectors. Site,
// stack and task 0 are the unknown ones.
using SiteId = uint32_t;
using StackId = uint32_t;
using TaskId = uint32_t;
using OriginId = uint32_t;

enum class FrameKind : uint8_t { kOrdinary, kTracer, kPageAllocator, kSlabAllocator };

// A place in code: a call site or a frame.
struct Site {
  // Empty if only the name is known. A user-space site stands for that place of its binary in
  // every process, and this is where it was first seen.
  std::optional<uint64_t> address;
  Location location;
  bool user = false;
  FrameKind kind = FrameKind::kOrdinary;

  // As FormatLocation gives it; empty for the unknown site.
  std::optional<std::string> Text() const;
  // The same without the offset.
  std::optional<std::string> Function() const;
  std::optional<std::string_view> Module() const;
};

struct NamedTask {
  Task task;
  std::optional<std::string> comm;
};

enum class Allocator : uint8_t { kSlab, kPage };

// All that allocations from one place, of one size and kind, have in common.
struct Origin {
  EventRole role = EventRole::kKmalloc;  // Or kCacheAlloc or kPageAlloc.
  SiteId site = 0;                       // For pages, the first frame outside the allocators.
  // Both are 0 for pages of a capture that does not know its page size.
  uint64_t bytes_requested = 0;
  uint64_t bytes_allocated = 0;
  std::optional<std::string> gfp;
  std::optional<uint64_t> gfp_bits;
  int32_t node = -1;  // The node that was asked for; -1 for any.
  uint32_t order = 0;
  std::optional<int32_t> migratetype;
  bool for_slab = false;    // The stack shows that these pages went to the slab allocator.
  bool by_pointer = false;  // Its pages have no pfn: their address is that of a `struct page`.

  // Where the event has no name for it, it is inferred: from a kmalloc's size, or from the frees
  // seen so far. So read it after the replay.
  std::optional<std::string> cache;
  bool cache_inferred = false;

  Allocator allocator() const {
    return role == EventRole::kPageAlloc ? Allocator::kPage : Allocator::kSlab;
  }
};

// Gives ids to what batches know only by their own indexes. References that it returns stay valid.
class Catalog {
 public:
  // Both must outlive the catalog.
  Catalog(Names& names, const History& history);
  ~Catalog();

  SiteId KernelSite(uint64_t address, uint64_t time_ns, Names::Use use);
  SiteId UserSite(int32_t pid, uint64_t address, uint64_t time_ns, Names::Use use);
  StackId InternStack(std::span<const SiteId> frames);
  // The event's kernel frames, without those of the tracer itself, and then its user frames.
  StackId StackOf(const Batch& batch, const Event& event);
  TaskId TaskAt(const Task& task, uint64_t time_ns);
  // Call it when the history has grown: what an address or a thread was called may have changed.
  void ForgetTimes();
  OriginId InternOrigin(const Origin& origin);
  // A free named the cache of an object from `origin`. Names that disagree leave it unknown.
  void InferCache(OriginId origin, std::string_view cache);

  const Site& site(SiteId id) const;
  std::span<const SiteId> stack(StackId id) const;  // Innermost first.
  const NamedTask& task(TaskId id) const;
  const Origin& origin(OriginId id) const;

  size_t site_count() const;
  size_t task_count() const;
  size_t origin_count() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kmem
