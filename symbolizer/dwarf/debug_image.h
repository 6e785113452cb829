#pragma once

#include <memory>

#include "kmem/symbolizer/elf/elf_file.h"

namespace kmem {

// A private copy of the DWARF that gives lines, ready for libdw: inflated and, for a kernel module,
// relocated. It has no link to another file, so libdw opens nothing on this machine.
// Throws Error if that cannot be done, or would take absurdly much memory.
std::unique_ptr<ElfFile> MakeDebugImage(const ElfFile& file);

}  // namespace kmem
