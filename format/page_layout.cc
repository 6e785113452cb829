#include "kmem/format/page_layout.h"

#include <algorithm>

#include "kmem/format/bytes.h"
#include "kmem/format/error.h"

namespace kmem {

std::optional<uint64_t> PageLayout::PageToPfn(uint64_t page) const {
  if (struct_page_size == 0) return std::nullopt;
  for (const PageRange& range : ranges) {
    if (page < range.address) continue;
    const uint64_t distance = page - range.address;
    if (distance / struct_page_size < range.count && distance % struct_page_size == 0) {
      return range.first_pfn + distance / struct_page_size;
    }
  }
  return std::nullopt;
}

std::optional<uint64_t> PageLayout::PfnToPage(uint64_t pfn) const {
  for (const PageRange& range : ranges) {
    if (pfn >= range.first_pfn && pfn - range.first_pfn < range.count) {
      return range.address + (pfn - range.first_pfn) * struct_page_size;
    }
  }
  return std::nullopt;
}

PageLayout LinearPageLayout(uint64_t struct_page_size, uint64_t pfn, uint64_t page,
                            uint32_t word_bits, std::string source) {
  const uint64_t top = AllOnes(word_bits / 8);
  if (struct_page_size == 0 || page > top) {
    throw Error("the page layout needs a size above 0 and an address within the target's word");
  }
  // No machine has more frames, and the count stays exact for readers that use doubles.
  constexpr uint64_t kMostPages = uint64_t{1} << 52;
  const uint64_t before = std::min(pfn, page / struct_page_size);
  const uint64_t first_page = page - before * struct_page_size;
  const uint64_t count = std::min((top - first_page) / struct_page_size, kMostPages - 1) + 1;
  return {struct_page_size, std::move(source), {{pfn - before, count, first_page}}};
}

}  // namespace kmem
