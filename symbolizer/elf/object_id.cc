#include "kmem/symbolizer/elf/object_id.h"

#include <fmt/core.h>

namespace kmem {
namespace {

// The id is needed before a mapping can be written, so the work for a large file is bounded: it is
// hashed in this many evenly spread blocks, from its first byte to its last.
constexpr uint64_t kHashBlocks = 128;
constexpr uint64_t kHashBlockBytes = 64 << 10;

std::string ContentHash(const ElfFile& file) {
  const bool sampled = file.size() > kHashBlocks * kHashBlockBytes;
  uint64_t hash = 0xcbf29ce484222325;  // 64-bit FNV-1a.
  for (uint64_t block = 0; block < kHashBlocks; ++block) {
    const uint64_t offset = sampled ? (file.size() - kHashBlockBytes) * block / (kHashBlocks - 1)
                                    : block * kHashBlockBytes;
    for (const char byte : file.Read(offset, kHashBlockBytes)) {
      hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
    }
  }
  return fmt::format("{}:{:016x}{:x}", sampled ? "fnv-sampled" : "fnv", hash, file.size());
}

}  // namespace

std::string ObjectIdOf(const ElfFile& file) {
  return file.build_id().empty() ? ContentHash(file) : file.build_id();
}

bool IsBuildId(std::string_view id) {
  return id.size() >= 4 && id.size() <= 128 &&
         id.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool SameObjectId(std::string_view recorded, std::string_view actual) {
  constexpr size_t kPerfIdDigits = 40;
  if (recorded == actual) return true;
  if (recorded.size() != kPerfIdDigits || !IsBuildId(actual)) return false;
  std::string as_perf_has_it(actual);
  as_perf_has_it.resize(kPerfIdDigits, '0');
  return recorded == as_perf_has_it;
}

}  // namespace kmem
