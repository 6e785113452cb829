#include "kmem/symbolizer/elf/image_mapping.h"

#include <elf.h>

#include <algorithm>

namespace kmem {

bool MapsBinary(const Mapping& mapping) {
  const std::string& path = mapping.path;
  return path == "[vdso]" ||
         (path.starts_with('/') && !path.starts_with("//") && !path.starts_with("/dev/zero") &&
          !path.starts_with("/anon_hugepage") && !path.starts_with("/SYSV"));
}

bool MapsCode(const Mapping& mapping) {
  constexpr uint32_t kExecute = 4;
  return (mapping.protection & kExecute) != 0 && MapsBinary(mapping);
}

std::vector<const Mapping*> CodeMappings(const History& history, int32_t pid, uint64_t time_ns) {
  std::vector<const Mapping*> code = history.Mappings(pid, time_ns);
  std::erase_if(code, [&](const Mapping* mapping) {
    if (!MapsCode(*mapping)) return true;
    const Mapping* visible = history.FindMapping(pid, mapping->start, time_ns);
    return visible == nullptr || visible->path != mapping->path;
  });
  // Of two at one address the newer, which came first, must sort last.
  std::reverse(code.begin(), code.end());
  std::stable_sort(code.begin(), code.end(),
                   [](const Mapping* a, const Mapping* b) { return a->start < b->start; });
  return code;
}

const Mapping* CodeBesideData(std::span<const Mapping* const> code, const Mapping* holder,
                              uint64_t address) {
  const auto above = std::upper_bound(
      code.begin(), code.end(), address,
      [](uint64_t wanted, const Mapping* mapping) { return wanted < mapping->start; });
  const Mapping* below = above == code.begin() ? nullptr : *(above - 1);
  if (holder == nullptr || !MapsBinary(*holder)) return below;
  if (below != nullptr && below->path == holder->path) return below;
  // Some linkers put read-only data before the code.
  return above != code.end() && (*above)->path == holder->path ? *above : nullptr;
}

std::optional<uint64_t> LoadBias(const ElfFile& file, const Mapping& code, uint64_t address) {
  if (code.path == "[vdso]" && !file.segments().empty()) {
    return code.start - file.segments().front().address;
  }
  if (file.type() == ET_EXEC) return 0;
  const uint64_t file_offset = address - code.start + code.file_offset;
  std::optional<uint64_t> bias;
  for (const ElfSegment& segment : file.segments()) {
    if (!segment.executable) continue;
    if (segment.file_size < segment.memory_size && !file.has_code()) {
      // objcopy drops the offsets from a debug file. Most linkers make them equal the addresses.
      if (segment.address == code.file_offset) return code.start - code.file_offset;
    } else if (segment.offset < code.file_offset + code.length &&
               code.file_offset < segment.offset + segment.file_size) {
      if (bias && file_offset - segment.offset >= segment.file_size) continue;
      bias = code.start - code.file_offset + segment.offset - segment.address;
    }
  }
  return bias;
}

}  // namespace kmem
