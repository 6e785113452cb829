#include "kmem/analysis/names/owner_rule.h"

#include <algorithm>
#include <array>

#include "kmem/format/text.h"

namespace kmem {
namespace {

// These are matched against BareFunctionName. They are listed one by one where a pattern would
// also take a real caller, such as alloc_page_buffers or folio_alloc_swap.
constexpr std::array kPageAllocatorNames = {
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
    "prep_new_page",
    "post_alloc_hook",
    "alloc_contig_*",
    "alloc_frozen_contig_*",
    "split_free_pages",
    "split_map_pages",
};

constexpr std::array kSlabAllocatorNames = {
    "allocate_slab",
    "alloc_slab_page",
    "new_slab",
    "new_slab_objects",
    "slab_alloc",
    "slab_alloc_node",
    "kmem_cache_alloc*",
    "kmem_cache_zalloc",
    "kmem_cache_charge",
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

constexpr std::array kTracerNames = {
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
    // The debuggers that keep a stack of each allocation, and what walks it.
    "set_page_owner*",
    "save_stack",
    "save_stack_trace*",
    "stack_trace_save*",
    "arch_stack_walk",
    "kmemleak_alloc*",
    "kmemleak_vmalloc",
    "create_object",
    "set_track*",
    "alloc_debug_processing",
    "kasan_*",
    "kfence_alloc",
    "kfence_guarded_alloc",
};

// These allocate for their caller, who decides how long the memory lives.
constexpr std::array kAllocatingHelperNames = {
    // Copies and strings.
    "kstrdup*",
    "kstrndup",
    "kmemdup*",
    "kvmemdup",
    "kasprintf*",
    "kvasprintf*",
    "memdup_user*",
    "vmemdup_user",
    "strndup_user",
    "argv_split",
    "kobject_set_name*",
    "dev_set_name",
    // vmalloc and per-CPU memory.
    "vmalloc",
    "vmalloc_32*",
    "vmalloc_a*",
    "vmalloc_huge*",
    "vmalloc_no*",
    "vmalloc_user*",
    "vmalloc_exec",
    "vzalloc*",
    "vcalloc",
    "vrealloc*",
    "kvzalloc*",
    "kvcalloc*",
    "vm_area_alloc_pages",
    "get_vm_area*",
    "alloc_vmap_area",
    "module_alloc",
    "execmem_alloc*",
    "execmem_vmalloc",
    "pcpu_alloc*",
    "pcpu_populate_chunk",
    "pcpu_create_chunk",
    "pcpu_mem_zalloc",
    "alloc_percpu*",
    "alloc_reserved_percpu",
    "percpu_counter_init*",
    "percpu_ref_init",
    // Network buffers.
    "alloc_skb*",
    "kmalloc_reserve",
    "build_skb*",
    "slab_build_skb",
    "napi_build_skb",
    "napi_alloc_skb",
    "napi_alloc_frag*",
    "napi_skb_cache_get",
    "netdev_alloc_skb*",
    "netdev_alloc_frag*",
    "dev_alloc_skb",
    "dev_alloc_page*",
    "skb_clone",
    "skb_copy",
    "skb_copy_expand",
    "pskb_copy*",
    "pskb_expand_head",
    "skb_realloc_headroom",
    "skb_ext_a*",
    "skb_page_frag_refill",
    "sk_page_frag_refill",
    "sock_alloc_send_*skb",
    "sock_wmalloc",
    "sock_kmalloc",
    "page_frag_alloc*",
    "page_frag_cache_refill",
    "page_pool_alloc*",
    "page_pool_dev_alloc*",
    // DMA.
    "dma_alloc_*",
    "dma_direct_alloc*",
    "dma_generic_alloc_coherent",
    "dma_common_alloc_pages",
    "dmam_alloc_*",
    "dma_pool_alloc",
    "dma_pool_zalloc",
    "pool_alloc_page",
    "dma_alloc",
    "arm_dma_alloc",
    "arm_coherent_dma_alloc",
    "iommu_dma_alloc*",
    "intel_alloc_coherent",
    "*swiotlb_alloc*",
    "cma_alloc*",
    // Pools, managed resources and containers.
    "mempool_alloc*",
    "mempool_kmalloc",
    "mempool_init*",
    "mempool_create*",
    "devm_k*alloc*",
    "devm_kstrdup*",
    "devm_kmemdup*",
    "devm_k*asprintf",
    "devm_get_free_pages",
    "devres_alloc*",
    "alloc_dr",
    "drmm_kmalloc",
    "bitmap_alloc*",
    "bitmap_zalloc*",
    "alloc_cpumask_var*",
    "zalloc_cpumask_var*",
    "kfifo_alloc*",
    "sg_kmalloc",
    "sg_alloc_table",
    "radix_tree_node_alloc",
    "radix_tree_preload",
    "radix_tree_maybe_preload*",
    "radix_tree_extend",
    "radix_tree_insert",
    "idr_preload",
    "idr_get_free",
    "idr_alloc*",
    "ida_alloc*",
    "xas_alloc",
    "xas_create*",
    "xas_expand",
    "xas_nomem",
    "xas_store",
    "xa_store",
    "xa_insert",
    "xa_alloc*",
    "xa_cmpxchg",
    "mas_alloc_nodes",
    "mas_node_count*",
    "mas_preallocate",
    "mt_alloc_*",
    // The page cache's and the fault handler's own wrappers of the page allocator.
    "vma_alloc_zeroed_movable_folio",
    "alloc_zeroed_user_highpage*",
    "page_cache_alloc",
    "filemap_alloc_folio",
};

constexpr std::array kInterruptEntryNames = {
    "do_softirq*",       "handle_softirqs", "softirqentry_text_start",       "handle_irq_event*",
    "hrtimer_interrupt", "irq_exit*",       "flush_smp_call_function_queue",
};

bool IsOneOfNames(const auto& patterns, std::string_view name) {
  return std::any_of(patterns.begin(), patterns.end(),
                     [&](const auto& pattern) { return GlobMatch(pattern, name); });
}

}  // namespace

FunctionRole RoleOfFunction(std::string_view function) {
  const std::string_view name = BareFunctionName(function);
  if (IsOneOfNames(kPageAllocatorNames, name)) return FunctionRole::kPageAllocator;
  if (IsOneOfNames(kTracerNames, name)) return FunctionRole::kTracer;
  if (IsOneOfNames(kSlabAllocatorNames, name)) return FunctionRole::kSlabAllocator;
  if (IsOneOfNames(kInterruptEntryNames, name)) return FunctionRole::kInterruptEntry;
  return IsOneOfNames(kAllocatingHelperNames, name) ? FunctionRole::kHelper
                                                    : FunctionRole::kOrdinary;
}

std::string_view WithoutCompilerSuffix(std::string_view symbol) {
  // Big-endian ppc64 has a dot before the name of a function's code.
  if (symbol.size() > 1 && symbol.front() == '.') symbol.remove_prefix(1);
  return symbol.substr(0, symbol.find('.', 1));
}

std::string_view BareFunctionName(std::string_view function) {
  function.remove_prefix(std::min(function.find_first_not_of("._"), function.size()));
  function = function.substr(0, function.find('.'));
  if (function.ends_with("_noprof")) function.remove_suffix(std::string_view("_noprof").size());
  return function;
}

std::optional<size_t> OwnerRule::FindOwner(std::span<const NamedFrame> stack) const {
  const auto is_users_helper = [this](const NamedFrame& frame) {
    return IsOneOfNames(more_helpers_, frame.function) ||
           IsOneOfNames(more_helpers_, WithoutCompilerSuffix(frame.function));
  };
  const auto role_of = [](const NamedFrame& frame) {
    return frame.role ? *frame.role : RoleOfFunction(frame.function);
  };
  const auto is_entry = [](const NamedFrame& frame) {
    return frame.role ? frame.role == FunctionRole::kInterruptEntry
                      : IsOneOfNames(kInterruptEntryNames, BareFunctionName(frame.function));
  };
  for (size_t i = 0; i < stack.size(); ++i) {
    if (stack[i].module.empty() || is_users_helper(stack[i])) continue;
    if (std::none_of(stack.begin(), stack.begin() + static_cast<ptrdiff_t>(i), is_entry)) return i;
    break;
  }
  for (size_t i = 0; i < stack.size(); ++i) {
    const FunctionRole role = role_of(stack[i]);
    if (IsCaller(role) && role != FunctionRole::kHelper && !is_users_helper(stack[i])) return i;
  }
  return std::nullopt;
}

}  // namespace kmem
