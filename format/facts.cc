#include "kmem/format/facts.h"

namespace kmem {

const std::string* Snapshot::Find(std::string_view name) const {
  for (const auto& [file, text] : files) {
    if (file == name) return &text;
  }
  return nullptr;
}

}  // namespace kmem
