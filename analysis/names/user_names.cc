#include "kmem/analysis/names/user_names.h"

#include <algorithm>

#include "kmem/symbolizer/elf/image_mapping.h"

namespace kmem {
namespace {

std::string_view RegionName(const Mapping& mapping) {
  if (mapping.path.starts_with("[stack")) return "[stack]";
  if (mapping.path.starts_with('[') || MapsBinary(mapping)) return mapping.path;
  return "[anon]";
}

}  // namespace

Location UserNames::Code(int32_t pid, uint64_t address, uint64_t time_ns, Names::Use use) {
  Location location{.address = address,
                    .is_return_address = use == Names::Use::kReturnAddress,
                    .is_sample = use == Names::Use::kSample};
  const uint64_t back = location.is_return_address ? 1 : 0;
  const Mapping* mapping = history_.FindMapping(pid, address - back, time_ns);
  if (mapping == nullptr || !MapsBinary(*mapping)) {
    if (mapping != nullptr) location.object = RegionName(*mapping);
    unnamed_.Add("in no mapped binary (generated code, or frames without a frame pointer)",
                 address);
    return location;
  }
  BinaryStore::Binary& binary = binaries_.Get(WantedMapping(*mapping));
  location.object = binary.wanted().path;
  location.object_id = binary.wanted().id;
  const ElfFile* file = binaries_.Headers(binary);
  const std::optional<uint64_t> bias = file != nullptr && MapsCode(*mapping)
                                           ? LoadBias(*file, *mapping, address - back)
                                           : std::nullopt;
  const uint64_t within = address - bias.value_or(mapping->start - mapping->file_offset);
  location.object_address = within;
  if (const ElfSymbol* symbol = bias ? binaries_.Symbols(binary)->At(within - back) : nullptr) {
    location.symbol = symbol->name;
    location.offset = within - symbol->address;
  } else {
    CountUnnamed(binary, within);
  }
  location.is_placed = bias.has_value();
  return location;
}

Location UserNames::Data(int32_t pid, uint64_t address, uint64_t time_ns) {
  Location location{.address = address};
  const Mapping* holder = history_.FindMapping(pid, address, time_ns);
  const Mapping* code = CodeBesideData(CodeOf(pid, time_ns), holder, address);
  if (code != nullptr && NameVariable(*code, location)) return location;
  if (holder == nullptr) {
    if (IsStackGrowth(pid, address, time_ns)) location.object = "[stack]";
    return location;
  }
  location.object = RegionName(*holder);
  if (code != nullptr && MapsBinary(*holder)) {
    BinaryStore::Binary& binary = binaries_.Get(WantedMapping(*code));
    if (binaries_.Headers(binary) == nullptr) {
      CountUnnamed(binary, address - holder->start + holder->file_offset);
    }
  }
  return location;
}

// False unless the address lies in the binary that `code` maps.
bool UserNames::NameVariable(const Mapping& code, Location& location) {
  BinaryStore::Binary& binary = binaries_.Get(WantedMapping(code));
  const ElfFile* file = binaries_.Headers(binary);
  const std::optional<uint64_t> bias =
      file != nullptr ? LoadBias(*file, code, code.start) : std::nullopt;
  if (!bias) return false;
  const uint64_t within = location.address - *bias;
  if (std::none_of(file->segments().begin(), file->segments().end(), [&](const ElfSegment& part) {
        return within - part.address < part.memory_size;
      })) {
    return false;
  }
  location.object = binary.wanted().path;
  location.object_id = binary.wanted().id;
  location.object_address = within;
  location.is_placed = true;
  if (const ElfSymbol* symbol = binaries_.Symbols(binary)->At(within)) {
    location.symbol = symbol->name;
    location.offset = within - symbol->address;
  }
  return true;
}

void UserNames::CountUnnamed(BinaryStore::Binary& binary, uint64_t address) {
  const ElfFile* file = binaries_.Headers(binary);
  std::string_view remedy = "give it with --symfs or --buildid-dir";
  if (file != nullptr) {
    remedy = file->has_full_symbols() ? "outside its symbols"
                                      : "stripped; give its debug file with --buildid-dir";
  }
  unnamed_.Add(InBinary(binary.wanted(), remedy), address);
}

// The fault that grows a stack is sampled before the kernel reports the larger mapping.
bool UserNames::IsStackGrowth(int32_t pid, uint64_t address, uint64_t time_ns) const {
  constexpr uint64_t kUsualStackLimit = 8 << 20;
  const Mapping* above = nullptr;
  for (const Mapping* mapping : history_.Mappings(pid, time_ns)) {
    if (mapping->start > address && (above == nullptr || mapping->start < above->start)) {
      above = mapping;
    }
  }
  return above != nullptr && above->path == "[stack]" && above->start - address < kUsualStackLimit;
}

const std::vector<const Mapping*>& UserNames::CodeOf(int32_t pid, uint64_t time_ns) {
  const std::pair version(pid, history_.MappingVersion(pid, time_ns));
  if (code_version_ != version) code_ = CodeMappings(history_, pid, time_ns);
  code_version_ = version;
  return code_;
}

BinaryStore::Binary* UserNames::BinaryOf(const Location& location) {
  if (!location.object_address) return nullptr;
  return &binaries_.Get(WantedMapping(
      {.path = std::string(location.object), .object_id = std::string(location.object_id)}));
}

}  // namespace kmem
