#include "kmem/analysis/lifetimes/allocator_frames.h"

#include <algorithm>
#include <array>

#include "kmem/format/text.h"

namespace kmem {
namespace {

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

bool IsPercpuWrapper(const Site& site) {
  const std::string_view name = BareFunctionName(site.location.symbol);
  return name == "pcpu_alloc" || name.starts_with("alloc_percpu") ||
         name == "alloc_reserved_percpu";
}

// Others that start with "pcpu_" belong to BPF and to s390's CPUs.
bool ServesPercpuChunks(const Site& site) {
  constexpr std::array kNames = {"pcpu_alloc",          "pcpu_alloc_chunk",  "pcpu_alloc_pages",
                                 "pcpu_balance_*",      "pcpu_create_chunk", "pcpu_get_pages",
                                 "pcpu_populate_chunk", "pcpu_get_vm_areas", "pcpu_mem_*alloc"};
  return MatchesAnyPattern(kNames, BareFunctionName(site.location.symbol));
}

bool KeepsSlabRecords(const Site& site) {
  constexpr std::array kNames = {"pcs_replace_*",
                                 "alloc_empty_sheaf",
                                 "alloc_full_sheaf",
                                 "kfree_rcu_sheaf",
                                 "alloc_slab_obj_exts",
                                 "memcg_alloc_slab_cgroups",
                                 "memcg_alloc_page_obj_cgroups"};
  return MatchesAnyPattern(kNames, BareFunctionName(site.location.symbol));
}

// These outlive their area: its range is purged lazily, and its page tables stay for the next.
bool KeepsVmallocRecords(const Site& site) {
  constexpr std::array kNames = {"alloc_vmap_area", "pte_alloc_kernel", "pte_alloc_one_kernel"};
  return IsVmallocFrame(site) || MatchesAnyPattern(kNames, BareFunctionName(site.location.symbol));
}

}  // namespace

SiteId FindPercpuCaller(SiteId call_site, std::span<const uint64_t> kernel_stack, uint64_t time_ns,
                        Catalog& catalog) {
  if (call_site != SiteId::kUnknown && !IsPercpuWrapper(catalog.site(call_site))) return call_site;
  bool inside = false;
  for (const uint64_t frame : kernel_stack) {
    const SiteId id = catalog.KernelSite(frame, time_ns, Names::Use::kReturnAddress);
    if (catalog.site(id).role == FunctionRole::kTracer) continue;
    if (!IsPercpuWrapper(catalog.site(id))) return inside ? id : call_site;
    inside = true;
  }
  return call_site;
}

std::optional<SiteId> FindRangeCaller(std::span<const uint64_t> kernel_stack, uint64_t time_ns,
                                      Catalog& catalog) {
  constexpr std::array kTakeRanges = {"alloc_vmap_area", "get_vm_area_node"};
  constexpr std::array kGivePages = {"vmalloc*",  "vzalloc*",  "vcalloc",
                                     "vrealloc*", "kvmalloc*", "kvrealloc*"};
  bool inside = false;
  bool has_pages = false;
  for (const uint64_t frame : kernel_stack) {
    const SiteId id = catalog.KernelSite(frame, time_ns, Names::Use::kReturnAddress);
    if (catalog.site(id).role == FunctionRole::kTracer) continue;
    const std::string_view name = BareFunctionName(catalog.site(id).location.symbol);
    if (MatchesAnyPattern(kGivePages, name)) {
      has_pages = true;
    } else if (!MatchesAnyPattern(kTakeRanges, name)) {
      if (has_pages) return id;
      return inside ? std::nullopt : std::optional(SiteId::kUnknown);
    }
    inside = true;
  }
  return SiteId::kUnknown;
}

std::optional<Kind> BackedKind(Kind kind, const AllocatorFrames::Caller& caller,
                               const Catalog& catalog) {
  const Site& site = catalog.site(caller.site != SiteId::kUnknown ? caller.site : caller.nearest);
  if (caller.for_slab || KeepsSlabRecords(site)) return Kind::kSlab;
  if (kind != Kind::kVmalloc && KeepsVmallocRecords(site)) return Kind::kVmalloc;
  if (kind != Kind::kPercpu && ServesPercpuChunks(site)) return Kind::kPercpu;
  return std::nullopt;
}

bool AllocatorFrames::IsAllocator(std::string_view function) const {
  const FunctionRole role = RoleOfFunction(function);
  return role == FunctionRole::kPageAllocator || role == FunctionRole::kSlabAllocator ||
         MatchesAnyPattern(more_, function);
}

AllocatorFrames::Caller AllocatorFrames::FindCaller(std::span<const uint64_t> kernel_stack,
                                                    uint64_t time_ns, Catalog& catalog) const {
  Caller caller;
  bool inside = false;
  for (; !kernel_stack.empty(); kernel_stack = kernel_stack.subspan(1)) {
    const SiteId id = catalog.KernelSite(kernel_stack.front(), time_ns, Names::Use::kReturnAddress);
    const Site& site = catalog.site(id);
    if (site.role == FunctionRole::kTracer) continue;
    if (IsCaller(site.role) && !MatchesAnyPattern(more_, site.location.symbol)) {
      // A stack that does not start in the allocator has lost frames, or has no names to go by.
      (inside ? caller.site : caller.nearest) = id;
      if (inside && !caller.for_slab && IsVmallocFrame(site)) {
        caller.for_vmalloc = VmallocCallers(kernel_stack, time_ns, catalog);
      }
      break;
    }
    inside = true;
    caller.for_slab = caller.for_slab || site.role == FunctionRole::kSlabAllocator;
  }
  return caller;
}

}  // namespace kmem
