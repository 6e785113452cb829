#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace kmem {

// Page frames whose `struct page`s lie one after another.
struct PageRange {
  uint64_t first_pfn = 0;
  uint64_t count = 0;
  uint64_t address = 0;  // Of the `struct page` of first_pfn.

  bool operator==(const PageRange&) const = default;
};

struct PageLayout {
  uint64_t struct_page_size = 0;
  std::string source;  // How it was learned: "trace_text", "kprobe", "kcore", "user", ...
  std::vector<PageRange> ranges;

  // Both are empty outside the ranges, and the first also between two descriptors.
  std::optional<uint64_t> PageToPfn(uint64_t page) const;
  std::optional<uint64_t> PfnToPage(uint64_t pfn) const;

  bool operator==(const PageLayout&) const = default;
};

// One range through the given pair, as far in both directions as the address space reaches.
PageLayout LinearPageLayout(uint64_t struct_page_size, uint64_t pfn, uint64_t page,
                            uint32_t word_bits, std::string source);

}  // namespace kmem
