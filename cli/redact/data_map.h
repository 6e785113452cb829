#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <optional>
#include <string>

#include "kmem/format/facts.h"
#include "kmem/format/page_layout.h"

namespace kmem {

// How many bits of a sample's seed decide anything: those of its thinnest kind.
uint32_t SampleBitsOf(const Recording& recording);

// Gives the kernel's data new addresses. Each 4 KiB of addresses gets a number as it comes, so the
// result tells only which pointers are equal or share a page, and there is no key to find. It takes
// memory for each such page, not for each event.
class DataMap {
 public:
  // `name` is for messages.
  DataMap(std::string name, const Recording& recording, const std::optional<PageLayout>& layout);

  // In a sample, a pointer keeps its weight and is in the same samples as before.
  uint64_t MapPointer(uint64_t pointer);
  // The address of a `struct page`. It keeps its pfn, by layout().
  uint64_t MapPage(uint64_t page);
  const std::optional<PageLayout>& layout() const { return new_layout_; }

 private:
  uint64_t NewFrame(uint64_t frame) const;
  uint64_t LowBitsOfSameSamples(uint64_t frame) const;

  std::string name_;
  std::optional<PageLayout> old_layout_;
  std::optional<PageLayout> new_layout_;
  uint32_t sample_bits_;
  uint64_t seed_ = 0;
  bool seeds_differ_ = false;
  boost::unordered_flat_map<uint64_t, uint64_t> frames_;
};

}  // namespace kmem
