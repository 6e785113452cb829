#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace kmem {

// What the kernel does without firing a tracepoint, and a recorder learns by probing it. Section
// 3.10 of spec/FORMAT.md has the fields. The values index kProbeEvents.
enum class ProbeEvent : uint8_t {
  kVmalloc,
  kVfree,
  kKfreeRcu,
  kSlabAllocBulk,
  kSlabFreeBulk,
  kPageAllocBulk,
  kPageAllocContig,
  kPageMove,
};

inline constexpr std::string_view kProbeSystem = "kmem_probe:";

// Since Linux 6.2 these tell of every range of vmalloc's address space. They serve where nothing
// may be probed.
inline constexpr std::string_view kRangeTaken = "vmalloc:alloc_vmap_area";
inline constexpr std::string_view kRangeReleased = "vmalloc:free_vmap_area_noflush";

struct ProbeEventInfo {
  ProbeEvent event;
  std::string_view schema_name;
  std::string_view calls;  // For people: "kfree_rcu calls".

  // Without the system, as a blind spot is named.
  constexpr std::string_view name() const { return schema_name.substr(kProbeSystem.size()); }
};

inline constexpr auto kProbeEvents = std::to_array<ProbeEventInfo>({
    {ProbeEvent::kVmalloc, "kmem_probe:vmalloc", "vmalloc calls"},
    {ProbeEvent::kVfree, "kmem_probe:vfree", "vfree calls"},
    {ProbeEvent::kKfreeRcu, "kmem_probe:kfree_rcu", "kfree_rcu calls"},
    {ProbeEvent::kSlabAllocBulk, "kmem_probe:slab_alloc_bulk", "bulk slab allocations"},
    {ProbeEvent::kSlabFreeBulk, "kmem_probe:slab_free_bulk", "bulk slab frees"},
    {ProbeEvent::kPageAllocBulk, "kmem_probe:page_alloc_bulk", "bulk page allocations"},
    {ProbeEvent::kPageAllocContig, "kmem_probe:page_alloc_contig", "contiguous page allocations"},
    {ProbeEvent::kPageMove, "kmem_probe:page_move", "page migrations"},
});

constexpr const ProbeEventInfo& InfoOf(ProbeEvent event) {
  return kProbeEvents[static_cast<size_t>(event)];
}

}  // namespace kmem
