#include "kmem/cli/render/escape.h"

#include <algorithm>

#include "kmem/cli/render/utf8.h"

namespace kmem {
namespace {

bool IsPrintableAscii(char c) { return c >= ' ' && c <= '~'; }

// Whether the character acts on a terminal or an editor instead of showing itself.
bool IsControlCode(char32_t code) {
  const bool control = code < 0x20 || (code >= 0x7f && code <= 0x9f);
  const bool direction = code == 0x061c || code == 0x200e || code == 0x200f ||
                         (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  const bool line_break = code == 0x2028 || code == 0x2029;
  return control || direction || line_break;
}

void AppendEscapeCode(std::string& out, std::string_view prefix, char32_t code, int digits) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  out += prefix;
  for (int shift = 4 * (digits - 1); shift >= 0; shift -= 4) out += kDigits[code >> shift & 0xf];
}

void AppendJsonCharacter(std::string& out, std::string_view text, const Utf8Character& character) {
  if (!character.code) {
    out += "\xef\xbf\xbd";
  } else if (*character.code == '"' || *character.code == '\\') {
    out += '\\';
    out += text.front();
  } else if (*character.code == '\n') {
    out += "\\n";
  } else if (IsControlCode(*character.code)) {
    // More than JSON demands, because JSON is read on terminals too.
    AppendEscapeCode(out, "\\u", *character.code, 4);
  } else {
    out += text.substr(0, character.bytes);
  }
}

}  // namespace

std::string EscapeForTerminal(std::string_view text) {
  if (std::all_of(text.begin(), text.end(), IsPrintableAscii)) return std::string(text);
  std::string out;
  while (!text.empty()) {
    const Utf8Character character = FirstCharacter(text);
    if (character.code && !IsControlCode(*character.code)) {
      out += text.substr(0, character.bytes);
    } else if (character.code && character.bytes > 1) {
      AppendEscapeCode(out, "\\u", *character.code, 4);
    } else {
      AppendEscapeCode(out, "\\x", static_cast<unsigned char>(text.front()), 2);
    }
    text.remove_prefix(character.bytes);
  }
  return out;
}

void AppendJsonString(std::string& out, std::string_view text) {
  out += '"';
  while (!text.empty()) {
    size_t plain = 0;
    while (plain < text.size() && IsPrintableAscii(text[plain]) && text[plain] != '"' &&
           text[plain] != '\\') {
      ++plain;
    }
    out += text.substr(0, plain);
    text.remove_prefix(plain);
    if (text.empty()) break;
    const Utf8Character character = FirstCharacter(text);
    AppendJsonCharacter(out, text, character);
    text.remove_prefix(character.bytes);
  }
  out += '"';
}

void AppendCsvText(std::string& out, std::string_view text) {
  const std::string visible = EscapeForTerminal(text);
  // Some spreadsheets trim a cell before they look for a formula, and some split at a semicolon.
  const size_t first = visible.find_first_not_of(' ');
  const bool formula = first != std::string::npos &&
                       std::string_view("=+-@").find(visible[first]) != std::string::npos;
  const bool quoted = visible.find_first_of(",;\"") != std::string::npos;
  if (quoted) out += '"';
  if (formula) out += '\'';
  for (const char c : visible) {
    if (c == '"') out += '"';
    out += c;
  }
  if (quoted) out += '"';
}

}  // namespace kmem
