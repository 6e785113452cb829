#pragma once

#include <span>

#include "kmem/symbolizer/elf/elf_file.h"
#include "kmem/symbolizer/elf/relocations.h"

namespace kmem {

// Fills in one place of a debug section of `file`. A place outside `section` is left alone. Throws
// Error for a type that debug information is not known to use.
void ApplyDebugRelocation(const ElfFile& file, const Relocation& relocation,
                          std::span<char> section);

}  // namespace kmem
