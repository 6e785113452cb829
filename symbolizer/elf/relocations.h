#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "kmem/symbolizer/elf/elf_file.h"

namespace kmem {

struct Relocation {
  uint64_t offset = 0;  // In the section that it applies to.
  uint32_t type = 0;
  std::optional<uint64_t> addend;  // Empty if it is in the section's own bytes.
  uint64_t symbol_address = 0;     // As ElfFile placed it; 0 for a symbol of another file.
  std::string_view symbol_name;    // Empty for a section's symbol.
};

// What is still to be filled in within one section of a kernel module, by offset.
std::vector<Relocation> ReadRelocations(const ElfFile& file, size_t section_index);

}  // namespace kmem
