#pragma once

#include <string_view>

namespace kmem {

// Whether `word` is one of the blank-separated words of `list`.
bool IsAllowed(std::string_view word, std::string_view list);

// Whether `text` has nothing but ASCII letters, digits and the characters of `others`.
bool HasOnly(std::string_view text, std::string_view others);

}  // namespace kmem
