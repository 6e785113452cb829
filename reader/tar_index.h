#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kmem/io/input_file.h"

namespace kmem {

struct TarEntry {
  std::string name;     // Without any directory.
  uint64_t offset = 0;  // Of its content.
  uint64_t size = 0;    // As its header states; the file may end before that.
};

// The regular files of a tar, in file order. After damage it goes on at the next good header.
std::vector<TarEntry> IndexTar(const InputFile& file);

// The offset of the first block in [from, until) that looks like a tar header, or else `until`.
uint64_t FindTarHeader(const InputFile& file, uint64_t from, uint64_t until);

}  // namespace kmem
