#include "kmem/writer/live/kernel/kcore.h"

#include <elf.h>
#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>

#include "kmem/format/bytes.h"
#include "kmem/format/error.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kKcoreNoteLimit = size_t{1} << 20;
// The low bits of mem_section::section_mem_map are flags; this one says that it has an array.
constexpr uint64_t kSectionFlagBits = 63;
constexpr uint64_t kSectionHasMemMap = 2;
constexpr int kSmallestSectionBits = 22;

std::string FindVmcoreinfo(std::string_view notes) {
  const auto padded = [](uint32_t size) { return (uint64_t{size} + 3) & ~uint64_t{3}; };
  ByteCursor cursor(notes, "/proc/kcore's note", kHostByteOrder);
  while (cursor.remaining() >= 12) {
    const uint32_t name_size = cursor.U32();
    const uint32_t size = cursor.U32();
    cursor.U32();
    if (padded(name_size) + size > cursor.remaining()) break;
    if (cursor.Take(padded(name_size)).starts_with("VMCOREINFO")) {
      return std::string(cursor.Take(size));
    }
    cursor.Take(std::min<uint64_t>(padded(size), cursor.remaining()));
  }
  return {};
}

struct MemorySection {
  uint64_t number;
  uint64_t base;  // Where the `struct page` of pfn 0 would be.
};

struct SectionTable {
  uint64_t address;
  uint64_t roots;
  size_t entry_words;
  size_t map_word;
  uint64_t most_sections;  // That this machine's RAM can need.
};

void AddPresentSections(const Kcore& kcore, const SectionTable& table, uint64_t address,
                        uint64_t first, uint64_t count, std::vector<MemorySection>& sections) {
  const std::vector<uint64_t> words =
      kcore.ReadWords(address, static_cast<size_t>(count * table.entry_words));
  for (size_t i = 0; i < words.size() / table.entry_words; ++i) {
    const uint64_t map = words[i * table.entry_words + table.map_word];
    if ((map & kSectionHasMemMap) != 0) sections.push_back({first + i, map & ~kSectionFlagBits});
  }
}

// SPARSEMEM_EXTREME: each root points to a page of sections.
std::vector<MemorySection> ReadTwoLevelSections(const Kcore& kcore, const SectionTable& table,
                                                uint64_t page_size) {
  const uint64_t per_root = page_size / (table.entry_words * kcore.word_bytes());
  const uint64_t count = std::min(table.roots, table.most_sections / per_root + 1);
  const std::vector<uint64_t> roots = kcore.ReadWords(table.address, static_cast<size_t>(count));
  std::vector<MemorySection> sections;
  for (size_t i = 0; i < roots.size(); ++i) {
    // One-level entries are misaligned by their flags, and must not be followed.
    if (roots[i] % kcore.word_bytes() != 0) return {};
    if (roots[i] != 0) AddPresentSections(kcore, table, roots[i], i * per_root, per_root, sections);
  }
  return sections;
}

std::vector<MemorySection> ReadOneLevelSections(const Kcore& kcore, const SectionTable& table) {
  std::vector<MemorySection> sections;
  AddPresentSections(kcore, table, table.address, 0, std::min(table.roots, table.most_sections),
                     sections);
  return sections;
}

// The note gives the section size only since Linux 5.13. Before that it follows from the last
// page of RAM, which lies in the last section.
std::optional<int> SectionShift(const Kcore& kcore, uint64_t last_section,
                                const KcoreQuestion& question) {
  const int page_bits = std::countr_zero(question.page_size);
  const auto bits = kcore.NotedNumber("NUMBER(SECTION_SIZE_BITS)");
  if (bits && *bits >= kSmallestSectionBits && *bits < 64) {
    return static_cast<int>(*bits) - page_bits;
  }
  for (int shift = kSmallestSectionBits - page_bits; shift < 40; ++shift) {
    if ((question.ram.end_pfn - 1) >> shift == last_section) return shift;
  }
  return std::nullopt;
}

void AddSectionedCandidate(const Kcore& kcore, const std::vector<MemorySection>& sections,
                           const KcoreQuestion& question, std::vector<PageLayout>& candidates) {
  if (sections.empty()) return;
  const std::optional<int> shift = SectionShift(kcore, sections.back().number, question);
  if (!shift) return;
  PageLayout layout{question.struct_page_size, "kcore", {}};
  for (const MemorySection& section : sections) {
    const uint64_t pfn = section.number << *shift;
    const uint64_t address = section.base + pfn * question.struct_page_size;
    layout.ranges.push_back({pfn, uint64_t{1} << *shift, address & AllOnes(kcore.word_bytes())});
  }
  candidates.push_back(std::move(layout));
}

void AddSectionedCandidates(const Kcore& kcore, const KcoreQuestion& question,
                            std::vector<PageLayout>& candidates) {
  const auto address = kcore.NotedSymbol("mem_section");
  const auto roots = kcore.NotedNumber("LENGTH(mem_section)");
  const auto size = kcore.NotedNumber("SIZE(mem_section)");
  const auto offset = kcore.NotedNumber("OFFSET(mem_section.section_mem_map)");
  if (!address || !roots || !size || !offset) return;
  const uint32_t word = kcore.word_bytes();
  if (*size > question.page_size || *size % word != 0 || *offset >= *size) return;
  const SectionTable table{*address, *roots, static_cast<size_t>(*size / word),
                           static_cast<size_t>(*offset / word),
                           (question.ram.end_pfn * question.page_size >> kSmallestSectionBits) + 1};
  AddSectionedCandidate(kcore, ReadTwoLevelSections(kcore, table, question.page_size), question,
                        candidates);
  if (candidates.empty()) {
    AddSectionedCandidate(kcore, ReadOneLevelSections(kcore, table), question, candidates);
  }
}

// The array starts at ARCH_PFN_OFFSET: the first pfn of RAM, that rounded down, or 0.
void AddFlatCandidates(const Kcore& kcore, std::optional<uint64_t> variable,
                       const KcoreQuestion& question, std::vector<PageLayout>& candidates) {
  if (!variable) return;
  const std::vector<uint64_t> array = kcore.ReadWords(*variable, 1);
  if (array.empty() || array[0] == 0) return;
  for (uint64_t first = question.ram.first_pfn;; first &= first - 1) {
    candidates.push_back(
        {question.struct_page_size, "kcore", {{first, question.ram.end_pfn - first, array[0]}}});
    if (first == 0) return;
  }
}

}  // namespace

Kcore::Kcore(const std::string& path) : file_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (!file_) {
    const int error_number = errno;
    throw SystemError(path, error_number,
                      error_number == ENOENT
                          ? "build the kernel with CONFIG_PROC_KCORE=y (not on 32-bit ARM)"
                          : "it needs CAP_SYS_RAWIO, and no confidentiality lockdown");
  }
  const std::string ident = ReadBytes(0, sizeof(Elf64_Ehdr));
  if (!ident.starts_with(ELFMAG)) throw Error(path + ": not an ELF core file");
  if (ident[EI_CLASS] == ELFCLASS64) {
    ReadHeaders<Elf64_Ehdr, Elf64_Phdr>();
  } else {
    ReadHeaders<Elf32_Ehdr, Elf32_Phdr>();
  }
}

template <typename Header, typename ProgramHeader>
void Kcore::ReadHeaders() {
  Header header{};
  word_bytes_ = sizeof header.e_entry;
  std::memcpy(&header, ReadBytes(0, sizeof header).data(), sizeof header);
  const std::string table = ReadBytes(header.e_phoff, header.e_phnum * sizeof(ProgramHeader));
  for (size_t at = 0; at < table.size(); at += sizeof(ProgramHeader)) {
    ProgramHeader entry{};
    std::memcpy(&entry, table.data() + at, sizeof entry);
    if (entry.p_type == PT_LOAD) {
      segments_.push_back({entry.p_vaddr, entry.p_filesz, entry.p_offset, entry.p_paddr});
    } else if (entry.p_type == PT_NOTE && entry.p_filesz <= kKcoreNoteLimit) {
      vmcoreinfo_ = FindVmcoreinfo(ReadBytes(entry.p_offset, static_cast<size_t>(entry.p_filesz)));
    }
  }
}

std::string Kcore::ReadBytes(uint64_t offset, size_t count) const {
  std::string bytes(count, '\0');
  const ssize_t got = pread(file_.get(), bytes.data(), count, static_cast<off_t>(offset));
  if (got < 0 || static_cast<size_t>(got) != count) bytes.clear();
  return bytes;
}

bool Kcore::Read(uint64_t address, void* into, size_t bytes) const {
  return std::any_of(segments_.begin(), segments_.end(), [&](const Segment& segment) {
    const uint64_t within = address - segment.address;
    return within < segment.size && bytes <= segment.size - within &&
           pread(file_.get(), into, bytes, static_cast<off_t>(segment.offset + within)) ==
               static_cast<ssize_t>(bytes);
  });
}

std::vector<uint64_t> Kcore::ReadWords(uint64_t address, size_t count) const {
  std::string bytes(count * word_bytes_, '\0');
  if (!Read(address, bytes.data(), bytes.size())) return {};
  std::vector<uint64_t> words;
  for (size_t at = 0; at < bytes.size(); at += word_bytes_) {
    words.push_back(LoadUnsigned(bytes.data() + at, word_bytes_, kHostByteOrder));
  }
  return words;
}

std::optional<std::string_view> Kcore::Noted(std::string_view key) const {
  LineReader lines(vmcoreinfo_);
  while (const auto line = lines.Next()) {
    const size_t equals = line->find('=');
    if (equals != std::string_view::npos && line->substr(0, equals) == key) {
      return line->substr(equals + 1);
    }
  }
  return std::nullopt;
}

std::optional<uint64_t> Kcore::NotedSymbol(std::string_view name) const {
  const auto text = Noted(fmt::format("SYMBOL({})", name));
  return text ? ParseHex(*text) : std::nullopt;
}

std::optional<uint64_t> Kcore::NotedNumber(std::string_view key) const {
  const auto text = Noted(key);
  return text ? ParseNumber(*text) : std::nullopt;
}

std::vector<PageLayout> KcoreLayoutCandidates(const Kcore& kcore, const KernelSymbols& symbols,
                                              const KcoreQuestion& question) {
  std::vector<PageLayout> candidates;
  AddSectionedCandidates(kcore, question, candidates);
  const std::optional<uint64_t> mem_map = kcore.NotedSymbol("mem_map");
  AddFlatCandidates(kcore, mem_map ? mem_map : symbols.AddressOf("mem_map"), question, candidates);
  for (const std::string_view name : {"vmemmap_base", "vmemmap"}) {
    AddFlatCandidates(kcore, symbols.AddressOf(name), question, candidates);
  }
  for (PageLayout& layout : candidates) FitLayoutToRam(layout, question.ram);
  return candidates;
}

}  // namespace kmem
