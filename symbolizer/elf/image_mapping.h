#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kmem/format/history.h"
#include "kmem/symbolizer/elf/elf_file.h"

// How the mappings of a process relate to the binaries that it has loaded.
namespace kmem {

bool MapsBinary(const Mapping& mapping);  // A file or the vDSO, and not plain memory.
bool MapsCode(const Mapping& mapping);    // The executable part of one.

// The mappings of code that a process has at that time, by address.
std::vector<const Mapping*> CodeMappings(const History& history, int32_t pid, uint64_t time_ns);

// The code of the only binary whose variables could lie at `address`. `holder` is the mapping at
// that address, if any; most of a .bss is plain memory that follows its file.
const Mapping* CodeBesideData(std::span<const Mapping* const> code, const Mapping* holder,
                              uint64_t address);

// What the loader added to the file's addresses, judged by a mapping of its code. The offset of a
// mapping of data cannot tell: two segments often share a page of the file. So can two of code,
// and then `address` chooses between them.
std::optional<uint64_t> LoadBias(const ElfFile& file, const Mapping& code, uint64_t address);

}  // namespace kmem
