#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "kmem/symbolizer/elf/elf_file.h"

namespace kmem {

// A valid ELF file that has the bytes of only some of another's sections. As in a separate debug
// file, the others keep their headers and addresses. It is read piece by piece, and never held.
class ElfExcerpt {
 public:
  // `file` must outlive the excerpt. Throws Error if the chosen sections overlap.
  ElfExcerpt(const ElfFile& file, const std::function<bool(const ElfSection&)>& keep);
  // Notes and symbol tables: what ObjectContent::kSymbols holds.
  static ElfExcerpt Symbols(const ElfFile& file);

  uint64_t size() const { return size_; }
  std::string Read(uint64_t offset, uint64_t count) const;

 private:
  // Bytes from `source` on in the file, or else `literal`. Zeros lie between pieces.
  struct Piece {
    uint64_t offset = 0;
    uint64_t size = 0;
    uint64_t source = 0;
    std::string literal;
  };

  uint64_t Append(Piece piece);

  const ElfFile* file_;
  std::vector<Piece> pieces_;
  uint64_t size_ = 0;
};

}  // namespace kmem
