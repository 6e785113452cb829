#include "kmem/format/facts.h"

#include "kmem/format/text.h"

namespace kmem {

const std::string* Snapshot::Find(std::string_view name) const {
  for (const auto& [file, text] : files) {
    if (file == name) return &text;
  }
  return nullptr;
}

std::optional<std::pair<uint64_t, uint64_t>> MajorAndMinorOf(std::string_view release) {
  const auto parts = Split(release.substr(0, release.find_first_not_of("0123456789.")), '.');
  if (parts.size() < 2) return std::nullopt;
  const std::optional<uint64_t> major = ParseDecimal(parts[0]);
  const std::optional<uint64_t> minor = ParseDecimal(parts[1]);
  return major && minor ? std::optional(std::pair(*major, *minor)) : std::nullopt;
}

}  // namespace kmem
