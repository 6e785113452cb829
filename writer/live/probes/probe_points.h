#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/probe_event.h"
#include "kmem/format/schema.h"

// Where each probe event comes from, whichever backend places the probes.
//
//   Event             When    Arguments, by position from 1
//   kVmalloc          return  1 size, 5 gfp_mask, 9 caller; the result is the pointer. But
//                             see VmallocAreaFunction.
//   kVfree            entry   1 addr
//   kKfreeRcu         entry   1 head, 2 see KfreeRcuObject
//   kSlabAllocBulk    return  1 s, 2 flags, 3 size, 4 p. Unless the result is 0, all `size` are
//                             new. It is an int or a bool, so only its low bits are defined.
//   kSlabFreeBulk     entry   1 s (may be null), 2 size, 3 p
//   kPageAllocBulk    return  1 gfp, 4 nr_pages, and page_array, which is the last: the 6th, or
//                             the 5th where there is no page_list. Only the slots that were null
//                             at entry are new. If that is a single one, the function fell back
//                             on the path that fires mm_page_alloc, and there is no event.
//   kPageAllocContig  return  1 start, 2 end (pfns), 4 gfp_mask; only if the int result is 0
//   kPageMove         entry   1 the new page, 2 the old page
namespace kmem {

// The names that the function has had, in the order in which to try them. Take only the first that
// the kernel has: a later one may call it.
std::span<const std::string_view> ProbedFunctions(ProbeEvent event);

// Whether the running kernel has no such calls at all, under any name, so that nothing is missed.
bool KernelLacksCalls(ProbeEvent event);

// Until Linux 5.14, a kprobe's count of misses also rose with each harmless fault of a fetch or a
// stack walk, and so says nothing.
bool KernelCountsFaultsAsMisses();

// Where the running kernel has __vmalloc_area_node as a function, as 5.10 does, kVmalloc must come
// from that: what is left of __vmalloc_node_range is so small that vmalloc and its kin have it
// inlined. Its arguments are 1 the vm_struct and 2 gfp_mask, and its result is the pointer. Only
// the size in whole pages is known there.
std::optional<std::string> VmallocAreaFunction();
// The places of a vm_struct's members, in words. Its size includes a guard page, unless the flags
// have kVmNoGuard. A 32-bit kernel with wide physical addresses has the caller a word later.
inline constexpr uint32_t kVmSizeWord = 2;
inline constexpr uint32_t kVmFlagsWord = 3;
inline constexpr uint32_t kVmCallerWord = 7;
inline constexpr uint64_t kVmNoGuard = 0x40;

// The fields, in this order:
//
//   kVmalloc          call_site ptr bytes_req bytes_alloc gfp_flags
//   kVfree            call_site ptr
//   kKfreeRcu         call_site ptr
//   kSlabAllocBulk    call_site ptr bytes_req bytes_alloc gfp_flags name
//   kSlabFreeBulk     call_site ptr
//   kPageAllocBulk    page order gfp_flags
//   kPageAllocContig  pfn order gfp_flags
//   kPageMove         page new_page
//
// `gfp_names` are those of the kernel's own gfp_flags fields.
Schema ProbeSchema(ProbeEvent event, SchemaId id, uint32_t word_bytes,
                   const std::optional<ValueNames>& gfp_names);

// The second argument is the object, or on older kernels the offset of `head` within it.
constexpr uint64_t KfreeRcuObject(uint64_t head, uint64_t second) {
  constexpr uint64_t kLargestOffset = 4095;
  return head != 0 && second <= kLargestOffset ? head - second : second;
}

// A range of frames as the aligned blocks that kPageAllocContig events hold.
struct PageBlock {
  uint64_t pfn = 0;
  uint32_t order = 0;

  bool operator==(const PageBlock&) const = default;
};
std::vector<PageBlock> BlocksOfRange(uint64_t first_pfn, uint64_t end_pfn);

}  // namespace kmem
