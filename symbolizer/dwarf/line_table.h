#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kmem/symbolizer/elf/elf_file.h"
#include "kmem/symbolizer/source_frame.h"

namespace kmem {

// Source lines and inlined calls from the DWARF of an untrusted file.
class LineTable {
 public:
  // `file` is not needed afterwards. Throws Error if its DWARF cannot be opened.
  explicit LineTable(const ElfFile& file);
  ~LineTable();

  // What `addr2line -f -i -C` prints, innermost first. Empty if nothing covers the address.
  std::vector<SourceFrame> At(uint64_t address);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kmem
