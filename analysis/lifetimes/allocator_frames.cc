#include "kmem/analysis/lifetimes/allocator_frames.h"

#include <algorithm>
#include <array>

#include "kmem/format/text.h"

namespace kmem {
namespace {

// These are matched against BareFunctionName. They are listed one by one where a pattern would
// also take a real caller, such as alloc_page_buffers or folio_alloc_swap.
constexpr std::array kPageAllocatorPatterns = {
    "alloc_pages",
    "alloc_pages_*",
    "alloc_page",
    "alloc_page_interleave",
    "alloc_page_vma",
    "alloc_frozen_pages*",
    "try_alloc_pages",
    "folio_alloc",
    "folio_alloc_mpol",
    "folio_alloc_node",
    "vma_alloc_folio",
    "get_free_page",
    "get_free_pages",
    "get_zeroed_page",
    "get_page_from_freelist",
    "rmqueue",
    "rmqueue_*",
    "steal_suitable_fallback",
    "try_to_claim_block",
};

constexpr std::array kSlabAllocatorPatterns = {
    "allocate_slab",
    "alloc_slab_page",
    "new_slab",
    "new_slab_objects",
    "slab_alloc",
    "slab_alloc_node",
    "kmem_cache_alloc*",
    "kmem_cache_zalloc",
    "kmem_cache_prefill_sheaf",
    "kmem_cache_refill_sheaf",
    "kmalloc",
    "kmalloc_array*",
    "kmalloc_cache*",
    "kmalloc_flags",
    "kmalloc_large*",
    "kmalloc_node*",
    "kmalloc_nolock",
    "kmalloc_order*",
    "kmalloc_trace",
    "kmalloc_track_caller",
    "do_kmalloc*",
    "kzalloc*",
    "kcalloc*",
    "krealloc",
    "krealloc_node_align",
    "do_krealloc",
    "kvmalloc*",
    "kvrealloc*",
    // SLUB's sheaves, and the bookkeeping that a new slab needs.
    "refill_objects*",
    "refill_sheaf",
    "prefill_sheaf_pfmemalloc",
    "alloc_empty_sheaf",
    "alloc_full_sheaf",
    "alloc_from_pcs*",
    "alloc_from_new_slab",
    "pcs_replace_empty_main",
    "alloc_slab_obj_exts",
    "memcg_alloc_slab_cgroups",
    "memcg_alloc_page_obj_cgroups",
    "memcg_slab_post_alloc_hook",
    "slab_post_alloc_hook",
    // SLAB and SLOB.
    "kmem_getpages",
    "cache_grow*",
    "cache_alloc",
    "cache_alloc_node",
    "cache_alloc_refill",
    "do_cache_alloc",
    "fallback_alloc",
    "alternate_node_alloc",
    "slob_alloc*",
    "slob_new_pages",
};

constexpr std::array kTracerPatterns = {
    "perf_trace_*",
    "trace_event_raw_event_*",
    "traceiter_*",
    "ftrace_raw_event_*",
    "trace_event_buffer_commit",
    "trace_buffer_unlock_commit*",
    "ftrace_trace_stack",
    "trace_stack",
    "stacktrace_trigger",
    "event_triggers_*call",
    "trace_mm_page_alloc",
    "trace_kmalloc",
    "trace_kmem_cache_alloc",
};

bool MatchesAnyPattern(const auto& patterns, std::string_view name) {
  return std::any_of(patterns.begin(), patterns.end(),
                     [&](const auto& pattern) { return GlobMatch(pattern, name); });
}

// vmallocinfo names the first frame outside vmalloc, or one that a wrapper passed down.
StackId VmallocCallers(std::span<const uint64_t> stack, uint64_t time_ns, Catalog& catalog) {
  constexpr size_t kFrames = 6;
  std::vector<SiteId> frames;
  for (const uint64_t frame : stack.first(std::min(stack.size(), kFrames))) {
    frames.push_back(catalog.KernelSite(frame, time_ns, Names::Use::kReturnAddress));
  }
  return catalog.InternStack(frames);
}

bool IsVmallocFrame(const Site& site) {
  const std::string_view name = BareFunctionName(site.location.symbol);
  return name.starts_with("vmalloc") || name == "vm_area_alloc_pages";
}

}  // namespace

std::string_view BareFunctionName(std::string_view function) {
  function.remove_prefix(std::min(function.find_first_not_of("._"), function.size()));
  function = function.substr(0, function.find('.'));
  if (function.ends_with("_noprof")) function.remove_suffix(std::string_view("_noprof").size());
  return function;
}

FrameKind ClassifyFrame(std::string_view function) {
  const std::string_view bare = BareFunctionName(function);
  if (MatchesAnyPattern(kPageAllocatorPatterns, bare)) return FrameKind::kPageAllocator;
  if (MatchesAnyPattern(kSlabAllocatorPatterns, bare)) return FrameKind::kSlabAllocator;
  return MatchesAnyPattern(kTracerPatterns, bare) ? FrameKind::kTracer : FrameKind::kOrdinary;
}

bool AllocatorFrames::IsAllocator(std::string_view function) const {
  const FrameKind kind = ClassifyFrame(function);
  return kind == FrameKind::kPageAllocator || kind == FrameKind::kSlabAllocator ||
         MatchesAnyPattern(more_, function);
}

AllocatorFrames::Caller AllocatorFrames::FindCaller(std::span<const uint64_t> kernel_stack,
                                                    uint64_t time_ns, Catalog& catalog) const {
  Caller caller;
  bool inside = false;
  for (; !kernel_stack.empty(); kernel_stack = kernel_stack.subspan(1)) {
    const SiteId id = catalog.KernelSite(kernel_stack.front(), time_ns, Names::Use::kReturnAddress);
    const Site& site = catalog.site(id);
    if (site.kind == FrameKind::kTracer) continue;
    if (site.kind == FrameKind::kOrdinary && !MatchesAnyPattern(more_, site.location.symbol)) {
      // A stack that does not start in the allocator has lost frames, or has no names to go by.
      if (inside) caller.site = id;
      if (inside && !caller.for_slab && IsVmallocFrame(site)) {
        caller.for_vmalloc = VmallocCallers(kernel_stack, time_ns, catalog);
      }
      break;
    }
    inside = true;
    caller.for_slab = caller.for_slab || site.kind == FrameKind::kSlabAllocator;
  }
  return caller;
}

}  // namespace kmem
