#include "kmem/analysis/lifetimes/allocator_frames.h"

#include <algorithm>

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

}  // namespace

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
      if (inside) caller.site = id;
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
