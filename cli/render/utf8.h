#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

// Characters and their widths, which no locale changes.
namespace kmem {

struct Utf8Character {
  std::optional<char32_t> code;  // Empty for a byte that starts no valid sequence.
  size_t bytes = 1;
};

// `text` must not be empty.
Utf8Character FirstCharacter(std::string_view text);

// Terminal columns that text without control characters takes.
size_t DisplayWidth(std::string_view text);

// `text` if it fits in `width` columns, and otherwise its two ends around "..".
std::string ShortenToWidth(std::string_view text, size_t width);

}  // namespace kmem
