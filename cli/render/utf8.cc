#include "kmem/cli/render/utf8.h"

#include <utf8.h>

#include <algorithm>
#include <array>
#include <span>

namespace kmem {
namespace {

struct CodeRange {
  char32_t first;
  char32_t last;
};

// The main blocks of combining marks, joiners and variation selectors.
constexpr auto kZeroWidthCodes = std::to_array<CodeRange>({
    {0x0300, 0x036f},
    {0x0483, 0x0489},
    {0x0591, 0x05bd},
    {0x0610, 0x061a},
    {0x064b, 0x065f},
    {0x0e34, 0x0e3a},
    {0x0e47, 0x0e4e},
    {0x1160, 0x11ff},
    {0x1ab0, 0x1aff},
    {0x1dc0, 0x1dff},
    {0x200b, 0x200d},
    {0x20d0, 0x20ff},
    {0x3099, 0x309a},
    {0xfe00, 0xfe0f},
    {0xfe20, 0xfe2f},
});

// East Asian wide and full-width blocks, and emoji.
constexpr auto kWideCodes = std::to_array<CodeRange>({
    {0x1100, 0x115f},
    {0x2e80, 0x303e},
    {0x3041, 0xa4cf},
    {0xa960, 0xa97f},
    {0xac00, 0xd7a3},
    {0xf900, 0xfaff},
    {0xfe30, 0xfe6f},
    {0xff01, 0xff60},
    {0xffe0, 0xffe6},
    {0x1f300, 0x1f64f},
    {0x1f680, 0x1f6ff},
    {0x1f900, 0x1faff},
    {0x20000, 0x3fffd},
});

bool InCodeRanges(std::span<const CodeRange> ranges, char32_t code) {
  return std::any_of(ranges.begin(), ranges.end(),
                     [code](CodeRange range) { return code >= range.first && code <= range.last; });
}

size_t CharacterWidth(const Utf8Character& character) {
  if (!character.code || *character.code < kZeroWidthCodes.front().first) return 1;
  if (InCodeRanges(kZeroWidthCodes, *character.code)) return 0;
  return InCodeRanges(kWideCodes, *character.code) ? 2 : 1;
}

}  // namespace

Utf8Character FirstCharacter(std::string_view text) {
  constexpr size_t kLongestSequence = 4;
  text = text.substr(0, kLongestSequence);
  auto next = text.begin();
  if (utf8::find_invalid(next, text.end()) == next) return {};
  const char32_t code = utf8::unchecked::next(next);
  return {code, static_cast<size_t>(next - text.begin())};
}

size_t DisplayWidth(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) {
    const Utf8Character character = FirstCharacter(text);
    width += CharacterWidth(character);
    text.remove_prefix(character.bytes);
  }
  return width;
}

std::string ShortenToWidth(std::string_view text, size_t width) {
  constexpr std::string_view kMark = "..";
  size_t remaining = DisplayWidth(text);
  if (remaining <= width) return std::string(text);
  if (width <= kMark.size()) return std::string(kMark.substr(0, width));

  // Both ends matter: a call site ends in its offset, and a path in its file's name.
  const size_t room = width - kMark.size();
  std::string shortened;
  size_t used = 0;
  for (;;) {
    const Utf8Character character = FirstCharacter(text);
    const size_t columns = CharacterWidth(character);
    if (used + columns > (room + 1) / 2) break;
    shortened += text.substr(0, character.bytes);
    used += columns;
    remaining -= columns;
    text.remove_prefix(character.bytes);
  }
  while (used + remaining > room) {
    const Utf8Character character = FirstCharacter(text);
    remaining -= CharacterWidth(character);
    text.remove_prefix(character.bytes);
  }
  return shortened.append(kMark).append(text);
}

}  // namespace kmem
