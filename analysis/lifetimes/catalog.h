#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/analysis/lifetimes/cache_names.h"
#include "kmem/analysis/lifetimes/ids.h"
#include "kmem/analysis/lifetimes/kmem_event.h"
#include "kmem/analysis/names/names.h"
#include "kmem/analysis/names/owner_rule.h"

namespace kmem {

// A place in code: a call site or a frame.
struct Site {
  // Empty if only the name is known. A user-space site stands for that place of its binary in
  // every process, and this is where it was first seen.
  std::optional<uint64_t> address;
  Location location;
  bool user = false;
  FunctionRole role = FunctionRole::kOrdinary;

  // As FormatLocation gives it; empty for the unknown site.
  std::optional<std::string> Text() const;
  // The same without the offset.
  std::optional<std::string> Function() const;
  std::optional<std::string_view> Module() const;
};

struct NamedTask {
  Task task;
  std::optional<std::string> comm;
  std::optional<std::string> cgroup;
};

// All that allocations from one place, of one size and kind, have in common.
struct Origin {
  OriginId id{};  // The catalog sets it.
  Kind kind = Kind::kSlab;
  EventRole role = EventRole::kKmalloc;
  SiteId site = SiteId::kUnknown;  // For pages, the first frame outside the allocators.
  // Both are 0 for pages of a capture that does not know its page size.
  uint64_t bytes_requested = 0;
  uint64_t bytes_allocated = 0;
  std::optional<std::string> gfp;
  std::optional<uint64_t> gfp_bits;
  std::optional<bool> accounted;  // The kernel charged it to a memory cgroup.
  int32_t node = -1;              // The node that was asked for; -1 for any.
  uint32_t order = 0;
  std::optional<int32_t> migratetype;
  bool for_slab = false;  // The stack shows that these pages went to the slab allocator.
  StackId for_vmalloc = StackId::kNone;  // Of pages that went to vmalloc: `site` and its callers.
  // It is the memory behind objects of that kind, or their allocator's own records. To count no
  // byte twice, leave it out where that kind was recorded. For pages, only a stack can tell.
  std::optional<Kind> backs;
  bool by_pointer = false;  // Its pages have no pfn: their address is that of a `struct page`.

  // Where the event has no name for it, it is inferred: from a kmalloc's size, from the frees
  // seen so far, or from slabinfo. So read it after the replay.
  std::optional<std::string> cache;
  bool cache_inferred = false;

  // In a sample each of its allocations stands for 2^this. The ledger's sums are scaled by that,
  // and what an observer hears is not.
  uint32_t weight_bits = 0;

  uint64_t weight() const { return uint64_t{1} << weight_bits; }
  uint64_t bytes_wasted() const {
    return bytes_allocated > bytes_requested ? bytes_allocated - bytes_requested : 0;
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
  // The frames up to the first that lies outside the process's executable mappings, where those
  // are known. The walk of a program without frame pointers goes on into data.
  std::span<const uint64_t> SoundUserFrames(int32_t pid, std::span<const uint64_t> frames,
                                            uint64_t time_ns);
  bool has_cut_user_stacks() const;
  void KeepWholeStacks();  // From now on every frame is taken as sound.
  StackId InternStack(std::span<const SiteId> frames);
  // The event's kernel frames, without those of the tracer itself, and then its sound user
  // frames.
  StackId StackOf(const Batch& batch, const Event& event);
  TaskId TaskAt(const Task& task, uint64_t time_ns);
  // One task with no pid or name, for all that are in that one's cgroup.
  TaskId CgroupAt(const Task& task, uint64_t time_ns);
  // Call it when the history has grown: what an address or a thread was called may have changed.
  void ForgetTimes();
  OriginId InternOrigin(const Origin& origin);
  // A free named the cache of an object from `origin`. Names that disagree leave it unknown.
  void InferCache(OriginId origin, std::string_view cache);

  const Site& site(SiteId id) const;
  std::span<const SiteId> stack(StackId id) const;  // Innermost first.
  const NamedTask& task(TaskId id) const;
  const Origin& origin(OriginId id) const;

  IdRange<SiteId> sites() const;
  IdRange<TaskId> tasks() const;
  IdRange<OriginId> origins() const;

  // Set them before the first origin.
  void set_caches(CacheNames caches);
  const CacheNames& caches() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kmem
