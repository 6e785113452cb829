#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace kmem {

struct CIntegerType {
  uint32_t size = 4;
  bool is_signed = true;
};

// C's integer types, the kernel's usual typedefs of them, and pointers. Empty for anything else.
std::optional<CIntegerType> ParseCType(std::string_view name, uint32_t word_bytes);

// Removes leading blanks from `text`, and then the letters, digits and underscores that it returns.
std::string_view TakeIdentifier(std::string_view& text);

}  // namespace kmem
