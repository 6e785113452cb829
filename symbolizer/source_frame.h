#pragma once

#include <cstdint>
#include <string>

namespace kmem {

struct SourceFrame {
  std::string function;  // Demangled. Empty if unknown.
  std::string file;      // As the compiler saw it.
  uint32_t line = 0;

  bool operator==(const SourceFrame&) const = default;
};

}  // namespace kmem
