#pragma once

#include <string>
#include <string_view>

#include "kmem/symbolizer/elf/elf_file.h"

namespace kmem {

// The file's ObjectInfo::id: its build-id, or else a hash of its content.
std::string ObjectIdOf(const ElfFile& file);

bool IsBuildId(std::string_view id);

// Older versions of perf pad a short build-id with zeros to 20 bytes, and all cut a longer one.
bool SameObjectId(std::string_view recorded, std::string_view actual);

}  // namespace kmem
