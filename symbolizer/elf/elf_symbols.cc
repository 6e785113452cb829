#include "kmem/symbolizer/elf/elf_symbols.h"

#include <gelf.h>

#include <algorithm>
#include <tuple>

#include "kmem/format/bytes.h"
#include "kmem/format/limits.h"

namespace kmem {
namespace {

std::optional<size_t> FindSymbolTable(const ElfFile& file, uint32_t type) {
  for (size_t index = 0; index < file.sections().size(); ++index) {
    const ElfSection& section = file.sections()[index];
    if (section.type == type && section.has_bytes) return index;
  }
  return std::nullopt;
}

// Prefers a sized symbol to a label, "malloc" to "__libc_malloc", and a global to a local.
uint8_t RankSymbol(const GElf_Sym& symbol, std::string_view name) {
  const size_t underscores = std::min<size_t>(name.find_first_not_of('_'), 3);
  return static_cast<uint8_t>(
      (symbol.st_size != 0 ? 32 : 0) + (GELF_ST_TYPE(symbol.st_info) != STT_NOTYPE ? 16 : 0) +
      (3 - underscores) * 2 + (GELF_ST_BIND(symbol.st_info) != STB_LOCAL ? 1 : 0));
}

// In the first ppc64 ABI a function's symbol is that of a descriptor, which points to its code.
bool FollowDescriptor(const ElfFile& file, ElfSymbol& symbol) {
  const std::string entry = file.ReadAddress(symbol.address, 8);
  if (entry.size() != 8 || file.type() == ET_REL) return false;
  symbol.address = Load<uint64_t>(entry.data(), file.byte_order());
  symbol.is_code = true;
  return true;
}

}  // namespace

ElfSymbols::ElfSymbols(const ElfFile& file) {
  std::optional<size_t> table = FindSymbolTable(file, SHT_SYMTAB);
  if (!table) table = FindSymbolTable(file, SHT_DYNSYM);
  if (table) ReadTable(file, *table);
  SortAndSizeLabels(file);
}

void ElfSymbols::ReadTable(const ElfFile& file, size_t table_index) {
  const std::vector<ElfSection>& sections = file.sections();
  Elf_Data* table = elf_getdata(elf_getscn(file.handle(), table_index), nullptr);
  // These mark a compressed instruction set in the lowest bit of a function's address.
  const bool has_mode_bit = file.machine() == EM_ARM || file.machine() == EM_MIPS;
  GElf_Sym raw;
  for (int i = 1; static_cast<size_t>(i) < limits::kSymbols && gelf_getsym(table, i, &raw); ++i) {
    const int type = GELF_ST_TYPE(raw.st_info);
    const bool is_function = type == STT_FUNC || type == STT_GNU_IFUNC;
    if (!is_function && type != STT_OBJECT && type != STT_NOTYPE) continue;
    if (raw.st_shndx >= std::min<size_t>(sections.size(), SHN_LORESERVE)) continue;
    const ElfSection& section = sections[raw.st_shndx];
    std::string_view name = ElfString(file.handle(), sections[table_index].link, raw.st_name);
    name = name.substr(0, name.find('@'));  // Drops the version of "stdout@GLIBC_2.2.5".
    if (!section.is_loaded() || name.empty()) continue;

    ElfSymbol symbol{raw.st_value + (file.type() == ET_REL ? section.address : 0), raw.st_size,
                     name, section.is_code()};
    if (IsAssemblerMark(name)) {
      if (name[0] == '$' && name.size() > 1) marks_.push_back({symbol.address, name[1]});
      continue;
    }
    symbol.rank = RankSymbol(raw, name);
    if (is_function && has_mode_bit) {
      symbol.is_thumb = file.machine() == EM_ARM && (symbol.address & 1) != 0;
      symbol.address &= ~uint64_t{1};
    }
    if (is_function && section.name == ".opd" && !FollowDescriptor(file, symbol)) continue;
    // Without the local symbols, nothing says where a label's code ends.
    if (symbol.size == 0 && sections[table_index].type == SHT_DYNSYM) symbol.size = 1;
    // A label at the very end of its section, such as _etext, marks a place and holds nothing.
    if (symbol.size == 0 && symbol.is_code) {
      symbol.is_code = section.Contains(symbol.address) || section.name == ".opd";
    }
    symbols_.push_back(symbol);
  }
}

void ElfSymbols::SortAndSizeLabels(const ElfFile& file) {
  std::stable_sort(symbols_.begin(), symbols_.end(), [](const ElfSymbol& a, const ElfSymbol& b) {
    return std::tie(a.address, a.rank) < std::tie(b.address, b.rank);
  });
  std::stable_sort(marks_.begin(), marks_.end(),
                   [](const CodeMark& a, const CodeMark& b) { return a.address < b.address; });

  std::vector<uint64_t> code_ends;
  for (const ElfSection& section : file.sections()) {
    if (section.is_code()) code_ends.push_back(section.address + section.size);
  }
  std::sort(code_ends.begin(), code_ends.end());
  uint64_t next = UINT64_MAX;
  for (size_t i = symbols_.size(); i-- > 0;) {
    ElfSymbol& symbol = symbols_[i];
    if (i + 1 < symbols_.size() && symbols_[i + 1].address != symbol.address) {
      next = symbols_[i + 1].address;
    }
    if (symbol.size != 0 || !symbol.is_code) continue;
    const auto end = std::upper_bound(code_ends.begin(), code_ends.end(), symbol.address);
    if (end != code_ends.end()) symbol.size = std::min(next, *end) - symbol.address;
  }
}

const ElfSymbol* ElfSymbols::At(uint64_t address) const {
  // Aliases and labels may lie between an address and the start of the symbol that holds it.
  constexpr int kLookBack = 16;
  auto at = std::upper_bound(
      symbols_.begin(), symbols_.end(), address,
      [](uint64_t wanted, const ElfSymbol& symbol) { return wanted < symbol.address; });
  for (int step = 0; step < kLookBack && at != symbols_.begin(); ++step) {
    --at;
    if (address - at->address < at->size) return &*at;
  }
  return nullptr;
}

std::vector<const ElfSymbol*> ElfSymbols::Named(std::string_view name) const {
  if (by_name_.empty()) {
    for (const ElfSymbol& symbol : symbols_) by_name_.push_back(&symbol);
    std::stable_sort(by_name_.begin(), by_name_.end(),
                     [](const ElfSymbol* a, const ElfSymbol* b) { return a->name < b->name; });
  }
  auto at = std::lower_bound(
      by_name_.begin(), by_name_.end(), name,
      [](const ElfSymbol* symbol, std::string_view wanted) { return symbol->name < wanted; });
  std::vector<const ElfSymbol*> found;
  for (; at != by_name_.end() && (*at)->name == name; ++at) {
    if (found.empty() || found.back()->address != (*at)->address) found.push_back(*at);
  }
  return found;
}

}  // namespace kmem
