#include "kmem/symbolizer/elf/elf_excerpt.h"

#include <gelf.h>

#include <algorithm>
#include <cstddef>

#include "kmem/format/error.h"

namespace kmem {
namespace {

// Where the fields that an excerpt changes lie in one ELF class.
struct ElfClassLayout {
  size_t word, header_size, segment_size, section_size;
  size_t e_phoff, e_shoff, sh_type, sh_offset;
};

template <typename Ehdr, typename Phdr, typename Shdr>
constexpr ElfClassLayout kLayoutOf = {sizeof(Ehdr::e_shoff),
                                      sizeof(Ehdr),
                                      sizeof(Phdr),
                                      sizeof(Shdr),
                                      offsetof(Ehdr, e_phoff),
                                      offsetof(Ehdr, e_shoff),
                                      offsetof(Shdr, sh_type),
                                      offsetof(Shdr, sh_offset)};

bool NamesSymbols(const ElfSection& section) {
  switch (section.type) {
    case SHT_NOTE:
    case SHT_SYMTAB:
    case SHT_DYNSYM:
    case SHT_STRTAB:
    case SHT_SYMTAB_SHNDX:
      return true;
    default:
      return section.name == ".opd" || section.name == ".gnu_debuglink" ||
             section.name == ".modinfo";
  }
}

}  // namespace

ElfExcerpt::ElfExcerpt(const ElfFile& file, const std::function<bool(const ElfSection&)>& keep)
    : file_(&file) {
  const ElfClassLayout& layout = file.is_64_bit() ? kLayoutOf<Elf64_Ehdr, Elf64_Phdr, Elf64_Shdr>
                                                  : kLayoutOf<Elf32_Ehdr, Elf32_Phdr, Elf32_Shdr>;
  const ByteOrder order = file.byte_order();
  GElf_Ehdr original;
  gelf_getehdr(file.handle(), &original);
  std::string header = file.Read(0, layout.header_size);
  std::string table = file.Read(original.e_shoff, file.sections().size() * layout.section_size);
  if (header.size() != layout.header_size ||
      table.size() != file.sections().size() * layout.section_size) {
    throw Error(file.name() + ": its ELF section table is cut short");
  }

  Append({.size = header.size()});
  // Segments stay as they were: they relate the offsets of a mapping to addresses.
  const std::string segments = file.Read(original.e_phoff, original.e_phnum * layout.segment_size);
  const uint64_t segments_at =
      segments.empty() ? 0 : Append({.size = segments.size(), .literal = segments});
  uint64_t kept_bytes = 0;
  for (size_t index = 1; index < file.sections().size(); ++index) {
    const ElfSection& section = file.sections()[index];
    char* entry = &table[index * layout.section_size];
    uint64_t offset = size_;
    if (section.has_bytes && (index == original.e_shstrndx || keep(section))) {
      kept_bytes += section.size;
      if (kept_bytes > file.size()) throw Error(file.name() + ": its ELF sections overlap");
      offset = Append({.size = section.size, .source = section.offset});
    } else {
      StoreUnsigned(entry + layout.sh_type, 4, order, SHT_NOBITS);
    }
    StoreUnsigned(entry + layout.sh_offset, layout.word, order, offset);
  }
  const uint64_t table_at = table.empty() ? 0 : Append({.size = table.size(), .literal = table});
  StoreUnsigned(&header[layout.e_phoff], layout.word, order, segments_at);
  StoreUnsigned(&header[layout.e_shoff], layout.word, order, table_at);
  pieces_.front().literal = std::move(header);
}

ElfExcerpt ElfExcerpt::Symbols(const ElfFile& file) { return {file, NamesSymbols}; }

uint64_t ElfExcerpt::Append(Piece piece) {
  const uint64_t word = file_->is_64_bit() ? 8 : 4;
  piece.offset = (size_ + word - 1) / word * word;
  size_ = piece.offset + piece.size;
  return pieces_.emplace_back(std::move(piece)).offset;
}

std::string ElfExcerpt::Read(uint64_t offset, uint64_t count) const {
  constexpr uint64_t kStepBytes = 1 << 20;
  if (offset >= size_) return {};
  const uint64_t end = offset + std::min(count, size_ - offset);
  std::string bytes(static_cast<size_t>(end - offset), '\0');
  for (const Piece& piece : pieces_) {
    const uint64_t stop = std::min(end, piece.offset + piece.size);
    for (uint64_t at = std::max(offset, piece.offset); at < stop; at += kStepBytes) {
      const uint64_t within = at - piece.offset;
      const auto length = static_cast<size_t>(std::min(stop - at, kStepBytes));
      const std::string part = piece.literal.empty()
                                   ? file_->Read(piece.source + within, length)
                                   : piece.literal.substr(static_cast<size_t>(within), length);
      if (part.size() != length) throw Error(file_->name() + ": shrank while it was being read");
      part.copy(&bytes[static_cast<size_t>(at - offset)], length);
    }
  }
  return bytes;
}

}  // namespace kmem
