#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "kmem/symbolizer/elf/elf_file.h"

namespace kmem {

struct ElfSymbol {
  uint64_t address = 0;   // Of the first instruction or byte.
  uint64_t size = 0;      // A label in code reaches to the next symbol.
  std::string_view name;  // As the linker knows it.
  bool is_code = false;
  bool is_thumb = false;
  uint8_t rank = 0;  // Of several names for one address, the highest is shown.
};

// From `address` on, ARM and RISC-V code holds this: 'a' ARM, 't' Thumb, 'x' code, 'd' data.
struct CodeMark {
  uint64_t address = 0;
  char kind = 0;
};

// The functions and variables of a file: its .symtab, or else its .dynsym.
class ElfSymbols {
 public:
  // `file` must outlive this object. What is damaged is left out.
  explicit ElfSymbols(const ElfFile& file);

  std::span<const ElfSymbol> all() const { return symbols_; }  // By address.
  std::span<const CodeMark> marks() const { return marks_; }   // By address.

  // The symbol whose bytes hold `address`. A gap between symbols has no name.
  const ElfSymbol* At(uint64_t address) const;
  // Static functions may share a name.
  std::vector<const ElfSymbol*> Named(std::string_view name) const;

 private:
  void ReadTable(const ElfFile& file, size_t table_index);
  void SortAndSizeLabels(const ElfFile& file);

  std::vector<ElfSymbol> symbols_;
  std::vector<CodeMark> marks_;
  mutable std::vector<const ElfSymbol*> by_name_;  // Sorted when first needed.
};

// "$x", "$d" and ".LC0" mark places for tools. The kernel skips them too when it names an address.
// GNU as calls its nameless labels "L0\1", and keeps them in LoongArch modules.
inline bool IsAssemblerMark(std::string_view name) {
  return name.starts_with('$') || name.starts_with(".L") || name.starts_with("L0\1");
}

}  // namespace kmem
