#pragma once

#include <cstdint>
#include <string>

namespace kmem {

enum class ObjectKind { kUser, kVdso, kModule, kKernel };

// What a capture holds of a binary. All but kNone are ELF files.
enum class ObjectContent {
  kNone,     // Only its name and id.
  kSymbols,  // Headers, notes and symbol tables.
  kFull,     // The file as it was; a module after decompression.
  kDebug,    // Its separate debug file.
};

// A binary, or one form of it: an id may come once for each content.
struct ObjectInfo {
  std::string id;  // The build-id in lower-case hex, or else a content hash with a prefix and ":".
  std::string path;  // On the target.
  ObjectKind kind = ObjectKind::kUser;
  ObjectContent content = ObjectContent::kNone;
  uint64_t size = 0;

  bool has_build_id() const { return !id.empty() && id.find(':') == std::string::npos; }
  bool operator==(const ObjectInfo&) const = default;
};

inline constexpr size_t kObjectPartBytes = size_t{1} << 20;

}  // namespace kmem
