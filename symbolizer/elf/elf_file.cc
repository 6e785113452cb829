#include "kmem/symbolizer/elf/elf_file.h"

#include <gelf.h>

#include <algorithm>
#include <climits>

#include "kmem/format/error.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr uint64_t kMaxElfSections = uint64_t{1} << 18;
constexpr size_t kMaxElfSegments = 4096;
constexpr uint64_t kMaxNoteBytes = 16 << 10;
constexpr size_t kMaxBuildIdBytes = 64;
constexpr size_t kMaxElfStringBytes = 16 << 10;

uint64_t RoundUpTo(uint64_t value, uint64_t alignment) {
  return alignment > 1 ? (value + alignment - 1) / alignment * alignment : value;
}

// libelf allocates for every section as it opens a file, so the count is checked before that.
uint64_t ClaimedSectionCount(const ElfFile& file, std::string_view header) {
  const bool wide = file.is_64_bit();
  const size_t word = wide ? 8 : 4;
  const uint64_t count = Load<uint16_t>(&header[wide ? 60 : 48], file.byte_order());
  const uint64_t table = LoadUnsigned(&header[wide ? 40 : 32], word, file.byte_order());
  if (count != 0 || table == 0) return count;
  const std::string extended = file.Read(table + (wide ? 32 : 20), word);
  return extended.size() == word ? LoadUnsigned(extended.data(), word, file.byte_order()) : 0;
}

// The kernel sizes these for its own stubs as it loads a module, which moves all that follows.
bool IsResizedByLoader(std::string_view name) {
  return name == ".plt" || name == ".stubs" || name == ".text.ftrace_trampoline";
}

// One that cannot unload modules does not, and the vermagic of its modules tells.
bool KernelKeepsExitCode(const ElfFile& module) {
  constexpr uint64_t kMaxModinfoBytes = 1 << 20;
  const ElfSection* info = module.FindSection(".modinfo");
  if (info == nullptr) return true;
  return info->has_bytes &&
         module.Read(info->offset, std::min(info->size, kMaxModinfoBytes)).find("mod_unload") !=
             std::string::npos;
}

}  // namespace

bool ElfSection::is_loaded() const { return (flags & SHF_ALLOC) != 0; }
bool ElfSection::is_code() const { return is_loaded() && (flags & SHF_EXECINSTR) != 0; }

void ElfFile::ElfCloser::operator()(Elf* elf) const { elf_end(elf); }

ElfFile::ElfFile(std::string bytes, std::string name)
    : bytes_(std::move(bytes)), name_(std::move(name)), size_(bytes_.size()) {
  Open();
}

ElfFile::ElfFile(InputFile file)
    : file_(std::move(file)), name_(file_->name()), size_(file_->size()) {
  Open();
}

ElfFile::~ElfFile() = default;

void ElfFile::Open() {
  const std::string start = Read(0, sizeof(Elf64_Ehdr));
  if (start.size() < sizeof(Elf64_Ehdr) || !start.starts_with(ELFMAG)) {
    throw Error(name_ + ": not an ELF file");
  }
  is_64_bit_ = start[EI_CLASS] == ELFCLASS64;
  byte_order_ = start[EI_DATA] == ELFDATA2MSB ? ByteOrder::kBig : ByteOrder::kLittle;
  if (ClaimedSectionCount(*this, start) > kMaxElfSections) {
    throw Error(name_ + ": has more ELF sections than any real binary");
  }

  [[maybe_unused]] static const unsigned kVersion = elf_version(EV_CURRENT);
  // Not mapped: a file that shrinks meanwhile would end the process with SIGBUS.
  elf_.reset(file_ ? elf_begin(file_->fd(), ELF_C_READ, nullptr)
                   : elf_memory(bytes_.data(), bytes_.size()));
  GElf_Ehdr header;
  if (!elf_ || gelf_getehdr(handle(), &header) == nullptr) {
    throw Error(name_ + ": its ELF header is damaged");
  }
  machine_ = header.e_machine;
  type_ = header.e_type;
  flags_ = header.e_flags;
  ReadSections();
  ReadSegments();
  if (type_ == ET_REL) PlaceModuleSections();
}

void ElfFile::ReadSections() {
  size_t count = 0;
  size_t names = 0;
  if (elf_getshdrnum(handle(), &count) != 0 || elf_getshdrstrndx(handle(), &names) != 0) return;
  for (size_t index = 0; index < count; ++index) {
    GElf_Shdr header;
    if (gelf_getshdr(elf_getscn(handle(), index), &header) == nullptr) break;
    const bool has_bytes = header.sh_type != SHT_NOBITS && header.sh_type != SHT_NULL &&
                           header.sh_offset <= size_ && header.sh_size <= size_ - header.sh_offset;
    sections_.push_back({ElfString(handle(), names, header.sh_name), header.sh_type,
                         header.sh_flags, header.sh_addr, header.sh_offset, header.sh_size,
                         header.sh_link, header.sh_info, header.sh_addralign, has_bytes});
    if (header.sh_type == SHT_NOTE) ReadBuildId(header.sh_offset, header.sh_size);
  }
}

void ElfFile::ReadSegments() {
  size_t count = 0;
  if (elf_getphdrnum(handle(), &count) != 0 || count > kMaxElfSegments) return;
  for (size_t index = 0; index < count; ++index) {
    GElf_Phdr header;
    if (gelf_getphdr(handle(), static_cast<int>(index), &header) == nullptr) break;
    if (header.p_type == PT_NOTE) ReadBuildId(header.p_offset, header.p_filesz);
    if (header.p_type != PT_LOAD) continue;
    segments_.push_back({header.p_offset, header.p_vaddr, header.p_filesz, header.p_memsz,
                         (header.p_flags & PF_X) != 0});
  }
}

void ElfFile::ReadBuildId(uint64_t offset, uint64_t count) {
  if (!build_id_.empty()) return;
  build_id_ =
      BuildIdInNotes(Read(offset, std::min(count, kMaxNoteBytes)), byte_order_).value_or("");
}

// Follows layout_sections() of the kernel's module loader.
void ElfFile::PlaceModuleSections() {
  uint64_t end = 0;
  const auto place = [&end](ElfSection& section) {
    section.address = RoundUpTo(end, section.alignment);
    end = section.address + section.size;
  };
  const auto stays_loaded = [](const ElfSection& section) {
    return section.is_code() && !section.name.starts_with(".init");
  };
  const bool keeps_exit_code = KernelKeepsExitCode(*this);
  bool sure = true;
  for (ElfSection& section : sections_) {
    sure = sure && !IsResizedByLoader(section.name);
    if (!stays_loaded(section)) continue;
    place(section);
    sure = sure && (keeps_exit_code || !section.name.starts_with(".exit"));
    if (sure) placed_code_size_ = end;
  }
  for (ElfSection& section : sections_) {
    if (section.is_loaded() && !stays_loaded(section)) place(section);
  }
}

const ElfSection* ElfFile::FindSection(std::string_view section_name) const {
  for (const ElfSection& section : sections_) {
    if (section.name == section_name) return &section;
  }
  return nullptr;
}

const ElfSection* ElfFile::SectionAt(uint64_t address) const {
  for (const ElfSection& section : sections_) {
    // Thread-local sections claim addresses that belong to what follows them.
    if (section.is_loaded() && (section.flags & SHF_TLS) == 0 && section.Contains(address)) {
      return &section;
    }
  }
  return nullptr;
}

bool ElfFile::has_code() const {
  return sections_.empty() ||
         std::any_of(sections_.begin(), sections_.end(), [](const ElfSection& section) {
           return section.is_code() && section.has_bytes;
         });
}

bool ElfFile::has_lines() const {
  const ElfSection* lines = FindSection(".debug_line");
  if (lines == nullptr) lines = FindSection(".zdebug_line");
  return lines != nullptr && lines->has_bytes;
}

bool ElfFile::has_full_symbols() const {
  return std::any_of(sections_.begin(), sections_.end(), [](const ElfSection& section) {
    return section.type == SHT_SYMTAB && section.has_bytes;
  });
}

std::string ElfFile::debug_link() const {
  const ElfSection* link = FindSection(".gnu_debuglink");
  if (link == nullptr || !link->has_bytes) return {};
  const std::string text = Read(link->offset, std::min<uint64_t>(link->size, NAME_MAX));
  return text.substr(0, text.find('\0'));
}

std::string ElfFile::Read(uint64_t offset, uint64_t count) const {
  if (offset >= size_) return {};
  count = std::min(count, size_ - offset);
  return file_ ? file_->Read(offset, count)
               : bytes_.substr(static_cast<size_t>(offset), static_cast<size_t>(count));
}

std::string ElfFile::ReadAddress(uint64_t address, uint64_t count) const {
  const ElfSection* section = SectionAt(address);
  if (section == nullptr || !section->has_bytes) return {};
  const uint64_t within = address - section->address;
  return Read(section->offset + within, std::min(count, section->size - within));
}

std::optional<std::string> BuildIdInNotes(std::string_view notes, ByteOrder order) {
  constexpr size_t kHeaderBytes = 12;
  while (notes.size() >= kHeaderBytes) {
    const uint64_t name_size = Load<uint32_t>(notes.data(), order);
    const uint64_t value_size = Load<uint32_t>(&notes[4], order);
    const uint32_t type = Load<uint32_t>(&notes[8], order);
    const uint64_t value_at = kHeaderBytes + RoundUpTo(name_size, 4);
    if (value_at + value_size > notes.size()) break;
    if (type == NT_GNU_BUILD_ID && name_size == 4 && notes.substr(kHeaderBytes, 3) == "GNU" &&
        value_size > 0 && value_size <= kMaxBuildIdBytes) {
      return HexBytes(notes.substr(static_cast<size_t>(value_at), static_cast<size_t>(value_size)));
    }
    const uint64_t next = value_at + RoundUpTo(value_size, 4);
    notes.remove_prefix(static_cast<size_t>(std::min<uint64_t>(next, notes.size())));
  }
  return std::nullopt;
}

// elf_strptr would inflate a compressed table of any size, and scans the table for each string.
std::string_view ElfString(Elf* elf, size_t table_index, uint64_t offset) {
  const Elf_Data* table = elf_rawdata(elf_getscn(elf, table_index), nullptr);
  if (table == nullptr || table->d_buf == nullptr || offset >= table->d_size) return {};
  const std::string_view rest =
      std::string_view(static_cast<const char*>(table->d_buf), table->d_size)
          .substr(static_cast<size_t>(offset), kMaxElfStringBytes);
  const size_t length = rest.find('\0');
  return length == std::string_view::npos ? std::string_view() : rest.substr(0, length);
}

void StoreUnsigned(char* at, size_t size, ByteOrder order, uint64_t value) {
  for (size_t i = 0; i < size; ++i) {
    at[order == ByteOrder::kLittle ? i : size - 1 - i] = static_cast<char>(value >> (8 * i));
  }
}

}  // namespace kmem
