#include "kmem/symbolizer/dwarf/debug_image.h"

#include <fmt/core.h>
#include <gelf.h>

#include <set>

#include "kmem/format/bytes.h"
#include "kmem/format/error.h"
#include "kmem/symbolizer/dwarf/debug_relocation.h"
#include "kmem/symbolizer/elf/elf_excerpt.h"

namespace kmem {
namespace {

// Real debug information shrinks to between a half and an eighth.
constexpr uint64_t kMaxDebugExpansion = 24;
constexpr uint64_t kDebugExpansionSlack = 16 << 20;

bool GivesLines(std::string_view name) {
  if (!name.starts_with(".debug_") && !name.starts_with(".zdebug_")) return false;
  name.remove_prefix(name.find('_') + 1);
  return name == "info" || name == "abbrev" || name == "line" || name == "line_str" ||
         name == "str" || name == "str_offsets" || name == "addr" || name == "ranges" ||
         name == "rnglists";
}

void InflateSection(const ElfFile& image, size_t index, uint64_t& budget) {
  const ElfSection& section = image.sections()[index];
  Elf_Scn* handle = elf_getscn(image.handle(), index);
  const bool standard = (section.flags & SHF_COMPRESSED) != 0;
  if (!standard && !section.name.starts_with(".zdebug_")) return;
  uint64_t size = UINT64_MAX;
  if (GElf_Chdr header; standard && gelf_getchdr(handle, &header) != nullptr) size = header.ch_size;
  // The older form starts with "ZLIB" and the size.
  if (const std::string start = image.Read(section.offset, 12); !standard && start.size() == 12) {
    size = Load<uint64_t>(&start[4], ByteOrder::kBig);
  }
  if (size > budget || !GivesLines(section.name)) {
    throw Error(image.name() + ": a compressed section is damaged or expands absurdly");
  }
  budget -= size;
  if ((standard ? elf_compress(handle, 0, 0) : elf_compress_gnu(handle, 0, 0)) < 0) {
    throw Error(fmt::format("{}: {}: {}; objcopy --decompress-debug-sections may help",
                            image.name(), section.name, elf_errmsg(-1)));
  }
  // libdw would inflate it once more, and without a limit, if it looked compressed again.
  const Elf_Data* data = elf_rawdata(handle, nullptr);
  if (data != nullptr && data->d_size >= 4 && std::memcmp(data->d_buf, "ZLIB", 4) == 0) {
    throw Error(image.name() + ": a debug section is compressed twice");
  }
}

void RelocateSection(const ElfFile& file, const ElfFile& image, size_t index) {
  const Elf_Data* data = elf_rawdata(elf_getscn(image.handle(), index), nullptr);
  if (data == nullptr || data->d_buf == nullptr) return;
  for (const Relocation& relocation : ReadRelocations(file, index)) {
    ApplyDebugRelocation(file, relocation, {static_cast<char*>(data->d_buf), data->d_size});
  }
}

}  // namespace

std::unique_ptr<ElfFile> MakeDebugImage(const ElfFile& file) {
  std::set<std::string_view> kept;  // libdw reads only the first section of each name.
  const ElfExcerpt excerpt(file, [&kept](const ElfSection& section) {
    return GivesLines(section.name) && kept.insert(section.name).second;
  });
  auto image = std::make_unique<ElfFile>(excerpt.Read(0, excerpt.size()), file.name());
  uint64_t budget = kMaxDebugExpansion * excerpt.size() + kDebugExpansionSlack;
  for (size_t index = 0; index < image->sections().size(); ++index) {
    if (!image->sections()[index].has_bytes) continue;
    InflateSection(*image, index, budget);
    RelocateSection(file, *image, index);
  }
  return image;
}

}  // namespace kmem
