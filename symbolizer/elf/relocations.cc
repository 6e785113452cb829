#include "kmem/symbolizer/elf/relocations.h"

#include <gelf.h>

#include <algorithm>

namespace kmem {
namespace {

// MIPS64 has a 32-bit symbol and then four bytes of types, where all others have one number.
std::pair<uint32_t, uint32_t> SymbolAndType(const ElfFile& file, uint64_t info) {
  if (file.machine() != EM_MIPS || !file.is_64_bit()) return {GELF_R_SYM(info), GELF_R_TYPE(info)};
  // Since 0.191 libelf puts a little-endian file's right; a type in the top byte shows the rest.
  if (file.byte_order() == ByteOrder::kLittle && info >> 56 != 0) {
    return {static_cast<uint32_t>(info), static_cast<uint32_t>(info >> 56)};
  }
  return {GELF_R_SYM(info), static_cast<uint32_t>(info & 0xff)};
}

bool ReadRelocationEntry(Elf_Data* table, int index, bool has_addend, GElf_Rela& entry) {
  if (has_addend) return gelf_getrela(table, index, &entry) != nullptr;
  GElf_Rel plain;
  if (gelf_getrel(table, index, &plain) == nullptr) return false;
  entry = {plain.r_offset, plain.r_info, 0};
  return true;
}

}  // namespace

std::vector<Relocation> ReadRelocations(const ElfFile& file, size_t section_index) {
  const std::vector<ElfSection>& sections = file.sections();
  const auto table = std::find_if(sections.begin(), sections.end(), [&](const ElfSection& section) {
    return (section.type == SHT_RELA || section.type == SHT_REL) && section.has_bytes &&
           section.info == section_index && section.link < sections.size();
  });
  if (file.type() != ET_REL || table == sections.end()) return {};
  const auto table_index = static_cast<size_t>(table - sections.begin());
  Elf_Data* entries = elf_getdata(elf_getscn(file.handle(), table_index), nullptr);
  Elf_Data* symbols = elf_getdata(elf_getscn(file.handle(), table->link), nullptr);

  std::vector<Relocation> relocations;
  GElf_Rela entry;
  for (int i = 0; ReadRelocationEntry(entries, i, table->type == SHT_RELA, entry); ++i) {
    const auto [symbol_index, type] = SymbolAndType(file, entry.r_info);
    GElf_Sym symbol;
    if (gelf_getsym(symbols, static_cast<int>(symbol_index), &symbol) == nullptr) continue;
    Relocation relocation{entry.r_offset, type, std::nullopt, symbol.st_value,
                          ElfString(file.handle(), sections[table->link].link, symbol.st_name)};
    if (table->type == SHT_RELA) relocation.addend = static_cast<uint64_t>(entry.r_addend);
    if (symbol.st_shndx < sections.size()) {
      relocation.symbol_address += sections[symbol.st_shndx].address;
    }
    relocations.push_back(relocation);
  }
  std::stable_sort(relocations.begin(), relocations.end(),
                   [](const Relocation& a, const Relocation& b) { return a.offset < b.offset; });
  return relocations;
}

}  // namespace kmem
