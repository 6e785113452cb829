#include "kmem/format/kernel_symbols.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "kmem/format/bytes.h"
#include "kmem/format/error.h"
#include "kmem/format/limits.h"
#include "kmem/format/text.h"

namespace kmem {

namespace {

// Eight hex digits at once, in the case that the kernel prints. Empty if any is something else.
[[gnu::always_inline]] inline std::optional<uint64_t> ParseEightDigits(const char* at) {
  constexpr uint64_t kEach = 0x0101010101010101;
  const uint64_t text = Load<uint64_t>(at, ByteOrder::kBig);
  const uint64_t digits = ((text & 0x0f * kEach) + (text >> 6 & kEach) * 9) & 0x0f * kEach;
  const uint64_t letters = (digits + 6 * kEach) >> 4 & kEach;
  if (digits + '0' * kEach + letters * ('a' - '0' - 10) != text) return std::nullopt;
  uint64_t value = (digits | digits >> 4) & 0x00ff00ff00ff00ff;
  value = (value | value >> 8) & 0x0000ffff0000ffff;
  return (value | value >> 16) & 0xffffffff;
}

// The address of a trimmed line exactly as a 64-bit kernel prints it, or else 0. Every report
// reads over 100,000 of them.
constexpr size_t kUsualTypeColumn = 17;
uint64_t AddressOfUsualLine(std::string_view line) {
  if (line.size() < kUsualTypeColumn + 3 || line[kUsualTypeColumn - 1] != ' ' ||
      line[kUsualTypeColumn] <= ' ' || line[kUsualTypeColumn + 1] != ' ') {
    return 0;
  }
  const std::optional<uint64_t> high = ParseEightDigits(line.data());
  const std::optional<uint64_t> low = ParseEightDigits(line.data() + 8);
  return high && low ? *high << 32 | *low : 0;
}

}  // namespace

KernelSymbols KernelSymbols::Parse(std::string text) {
  if (text.size() > limits::kMemberBytes) {
    throw Error("the symbol list passes the limit of " + FormatSize(limits::kMemberBytes));
  }
  KernelSymbols symbols;
  symbols.text_ = std::move(text);
  symbols.entries_.reserve(symbols.text_.size() / 32);
  LineReader lines(symbols.text_);
  const auto add = [&symbols](uint64_t address, const char* type, std::string_view line) {
    Entry& entry = symbols.entries_.emplace_back();
    entry.address = address;
    entry.type_at = static_cast<uint32_t>(type - symbols.text_.data());
    entry.length = static_cast<uint32_t>(line.data() + line.size() - type);
  };
  while (const auto line = lines.Next()) {
    if (const uint64_t address = AddressOfUsualLine(*line); address != 0) {
      add(address, line->data() + kUsualTypeColumn, *line);
      continue;
    }
    std::string_view rest = *line;
    const std::string_view first = TakeWord(rest);
    // Kernels before 4.15 print a hidden address as "(null)".
    const auto address = first == "(null)" ? 0 : ParseHex(first);
    const std::string_view type = TakeWord(rest);
    if (!address || type.size() != 1 || rest.empty()) {
      // nm lists undefined symbols with no address, and some kernels list a symbol with no name.
      if (first.starts_with('#') || first == "U" || first == "w") continue;
      if (address && type.size() == 1) continue;
      throw Error(fmt::format("line {} is not \"ADDRESS TYPE NAME\"", lines.line_number()));
    }
    if (*address == 0) {
      symbols.hidden_ = true;
      continue;
    }
    add(*address, type.data(), *line);
  }
  symbols.hidden_ = symbols.hidden_ && symbols.empty();
  const auto by_address = [](const Entry& a, const Entry& b) { return a.address < b.address; };
  if (!std::is_sorted(symbols.entries_.begin(), symbols.entries_.end(), by_address)) {
    std::stable_sort(symbols.entries_.begin(), symbols.entries_.end(), by_address);
  }
  return symbols;
}

KernelSymbol KernelSymbols::operator[](size_t index) const {
  const Entry& entry = entries_[index];
  std::string_view rest = std::string_view(text_).substr(entry.type_at, entry.length);
  KernelSymbol symbol{.address = entry.address, .type = TakeWord(rest).front()};
  const size_t bracket = rest.ends_with(']') ? rest.rfind('[') : rest.npos;
  if (bracket != rest.npos && !Trim(rest.substr(0, bracket)).empty()) {
    symbol.module = rest.substr(bracket + 1, rest.size() - bracket - 2);
    rest = rest.substr(0, bracket);
  }
  symbol.name = Trim(rest);
  return symbol;
}

std::optional<size_t> KernelSymbols::IndexAtOrBefore(uint64_t address) const {
  const auto after = std::partition_point(entries_.begin(), entries_.end(),
                                          [&](const Entry& e) { return e.address <= address; });
  if (after == entries_.begin()) return std::nullopt;
  const uint64_t found = std::prev(after)->address;
  return std::partition_point(entries_.begin(), after,
                              [&](const Entry& e) { return e.address < found; }) -
         entries_.begin();
}

std::optional<uint64_t> KernelSymbols::AddressOf(std::string_view name) const {
  for (size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    if (!std::string_view(text_).substr(entry.type_at, entry.length).ends_with(name)) continue;
    const KernelSymbol symbol = (*this)[i];
    if (symbol.name == name && symbol.module.empty()) return symbol.address;
  }
  return std::nullopt;
}

std::string KernelSymbols::ToText() const {
  std::string text;
  text.reserve(text_.size());
  for (size_t i = 0; i < size(); ++i) AppendSymbolLine(text, (*this)[i]);
  return text;
}

void AppendSymbolLine(std::string& text, const KernelSymbol& symbol) {
  // Not fmt::format_to: Clang 14 cannot link it against a libfmt that GCC built.
  std::array<char, 16> digits{};
  text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), symbol.address, 16).ptr);
  text.append({' ', symbol.type, ' '}).append(symbol.name);
  if (!symbol.module.empty()) text.append("\t[").append(symbol.module).append("]");
  text += '\n';
}

}  // namespace kmem
