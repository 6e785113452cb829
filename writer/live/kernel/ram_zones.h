#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "kmem/format/page_layout.h"

namespace kmem {

// The page frames that the kernel's zones span, holes included.
struct RamSpan {
  uint64_t first_pfn = 0;
  uint64_t end_pfn = 0;        // One past the last.
  uint64_t present_pages = 0;  // Without the holes.

  bool operator==(const RamSpan&) const = default;
};

// From the text of /proc/zoneinfo. Empty if that names no zone with pages.
std::optional<RamSpan> ParseRamSpan(std::string_view zoneinfo);

// Cuts from `layout` what lies outside `ram`, and joins ranges that continue one another.
void FitLayoutToRam(PageLayout& layout, const RamSpan& ram);

}  // namespace kmem
