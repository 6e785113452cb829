#include "kmem/cli/redact/allow_list.h"

#include <algorithm>

#include "kmem/format/text.h"

namespace kmem {

bool IsAllowed(std::string_view word, std::string_view list) {
  while (!list.empty()) {
    if (TakeWord(list) == word) return !word.empty();
  }
  return false;
}

bool HasOnly(std::string_view text, std::string_view others) {
  return std::all_of(text.begin(), text.end(), [&](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
           others.find(c) != std::string_view::npos;
  });
}

}  // namespace kmem
