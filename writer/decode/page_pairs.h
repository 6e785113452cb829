#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/page_layout.h"

namespace kmem {

// The kernel's own word that the `struct page` of `pfn` is at `page`.
struct PagePair {
  uint64_t page = 0;
  uint64_t pfn = 0;

  auto operator<=>(const PagePair&) const = default;
};

struct TextPagePairs {
  std::vector<PagePair> pairs;  // Sorted, each once, without failed allocations.
  bool from_kprobe = false;
  uint32_t word_bits = 64;  // Judged by the pointers.
};

// The pairs in ftrace text: "page=... pfn=..." on one line; or, if there are any, lines of a kprobe
// with "page=0x..." and no pfn, each with the mm_page_free that comes next on its CPU.
TextPagePairs FindPagePairs(std::string_view ftrace_text);

// What is known of the kernel's memory model.
enum class PageArray {
  kUnknown,
  kSingle,     // FLATMEM or SPARSEMEM_VMEMMAP: one array for all pfns.
  kSectioned,  // Classic SPARSEMEM or DISCONTIGMEM.
};

// kSingle for an architecture (as `uname -m` prints it) that has nothing else in practice.
PageArray PageArrayOfArch(std::string_view arch);

// The layout that every pair confirms. Empty if there are too few, or if they fit none, as hashed
// pointers do not.
//
// Pairs on one line do not prove that the line goes on: a section that none of them came from
// may lie elsewhere. So the layout covers all pfns only for kSingle, or for kUnknown where the
// line starts at an address so round that it can only be a vmemmap. Otherwise each range reaches
// from the lowest to the highest pfn of a run of pairs on one line.
std::optional<PageLayout> SolvePageLayout(std::span<const PagePair> pairs, uint32_t word_bits,
                                          PageArray array, std::string source);

// No pair contradicts `layout`, and at least one lies in it.
bool ConfirmsPageLayout(std::span<const PagePair> pairs, const PageLayout& layout);

}  // namespace kmem
