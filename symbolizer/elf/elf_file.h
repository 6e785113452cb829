#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/bytes.h"
#include "kmem/io/input_file.h"

struct Elf;

namespace kmem {

struct ElfSection {
  std::string_view name;
  uint32_t type = 0;
  uint64_t flags = 0;
  uint64_t address = 0;  // In a relocatable file, where ElfFile placed it.
  uint64_t offset = 0;
  uint64_t size = 0;
  uint32_t link = 0;
  uint32_t info = 0;
  uint64_t alignment = 0;
  bool has_bytes = false;  // All of them are in the file.

  bool is_loaded() const;
  bool is_code() const;
  bool Contains(uint64_t at) const { return at - address < size; }
};

// A PT_LOAD entry.
struct ElfSegment {
  uint64_t offset = 0;
  uint64_t address = 0;
  uint64_t file_size = 0;
  uint64_t memory_size = 0;
  bool executable = false;
};

// The headers of an untrusted ELF file of any class and byte order. The rest is read on demand.
//
// A kernel module has no addresses of its own. Its code is placed from 0 as the kernel would place
// it from the module's base, and its other sections follow.
class ElfFile {
 public:
  // Both throw Error for what is no ELF file. `name` is for messages.
  ElfFile(std::string bytes, std::string name);
  explicit ElfFile(InputFile file);
  ElfFile(const ElfFile&) = delete;
  ElfFile& operator=(const ElfFile&) = delete;
  ~ElfFile();

  const std::string& name() const { return name_; }
  uint64_t size() const { return size_; }
  uint16_t machine() const { return machine_; }  // EM_...
  uint16_t type() const { return type_; }        // ET_...
  uint32_t flags() const { return flags_; }
  bool is_64_bit() const { return is_64_bit_; }
  ByteOrder byte_order() const { return byte_order_; }
  const std::string& build_id() const { return build_id_; }  // In hex; empty if there is none.

  const std::vector<ElfSection>& sections() const { return sections_; }
  const std::vector<ElfSegment>& segments() const { return segments_; }
  const ElfSection* FindSection(std::string_view section_name) const;
  const ElfSection* SectionAt(uint64_t address) const;

  bool has_code() const;  // Not so a debug file or a copy of the symbols.
  bool has_lines() const;
  bool has_full_symbols() const;   // More than the exported ones.
  std::string debug_link() const;  // The name of its debug file; empty if it gives none.
  // How much of a module's code is sure to lie where the kernel put it.
  uint64_t placed_code_size() const { return placed_code_size_; }

  // Both give fewer bytes than asked where the file, or the section at `address`, ends.
  std::string Read(uint64_t offset, uint64_t count) const;
  std::string ReadAddress(uint64_t address, uint64_t count) const;

  const InputFile* file() const { return file_ ? &*file_ : nullptr; }
  Elf* handle() const { return elf_.get(); }  // For the rest of the symbolizer.

 private:
  struct ElfCloser {
    void operator()(Elf* elf) const;
  };

  void Open();
  void ReadSections();
  void ReadSegments();
  void ReadBuildId(uint64_t offset, uint64_t count);
  void PlaceModuleSections();

  std::string bytes_;
  std::optional<InputFile> file_;
  std::string name_;
  uint64_t size_ = 0;
  std::unique_ptr<Elf, ElfCloser> elf_;
  uint16_t machine_ = 0;
  uint16_t type_ = 0;
  uint32_t flags_ = 0;
  bool is_64_bit_ = false;
  ByteOrder byte_order_ = ByteOrder::kLittle;
  std::string build_id_;
  std::vector<ElfSection> sections_;
  std::vector<ElfSegment> segments_;
  uint64_t placed_code_size_ = 0;
};

// The GNU build-id among ELF notes, in hex.
std::optional<std::string> BuildIdInNotes(std::string_view notes, ByteOrder order);

// The text at `offset` of a string table; empty if there is none, or it is absurdly long.
std::string_view ElfString(Elf* elf, size_t table_index, uint64_t offset);

// Overwrites `size` bytes, which the caller has checked, with `value`.
void StoreUnsigned(char* at, size_t size, ByteOrder order, uint64_t value);

}  // namespace kmem
