#include "kmem/format/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "kmem/format/limits.h"

namespace kmem {
namespace {

constexpr uint64_t kNanosecondsInSecond = 1'000'000'000;

bool IsAsciiBlank(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

char LowerAscii(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

std::optional<uint64_t> ParseInBase(std::string_view text, int base) {
  uint64_t value = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value, base);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return value;
}

bool HasHexPrefix(std::string_view text) {
  return text.starts_with("0x") || text.starts_with("0X");
}

// A decimal number times `unit`, without floating point, which would round a timestamp.
std::optional<uint64_t> ParseScaled(std::string_view text, uint64_t unit) {
  const size_t point = std::min(text.find('.'), text.size());
  const std::string_view fraction = text.substr(std::min(point + 1, text.size()));
  const auto whole = point == 0 && !fraction.empty() ? 0 : ParseDecimal(text.substr(0, point));
  uint64_t part = 0;
  for (auto digit = fraction.rbegin(); digit != fraction.rend(); ++digit) {
    if (*digit < '0' || *digit > '9') return std::nullopt;
    part = (part + static_cast<uint64_t>(*digit - '0') * unit) / 10;
  }
  uint64_t value = 0;
  if (!whole || __builtin_mul_overflow(*whole, unit, &value) ||
      __builtin_add_overflow(value, part, &value)) {
    return std::nullopt;
  }
  return value;
}

constexpr std::string_view kDecimalCharacters = "0123456789.";

bool IsAmongWords(std::string_view word, std::string_view words) {
  while (!words.empty()) {
    if (EqualsIgnoringCase(word, TakeWord(words))) return true;
  }
  return false;
}

std::optional<uint64_t> NanosecondsInUnit(std::string_view unit) {
  constexpr std::array<std::pair<uint64_t, std::string_view>, 8> kUnits = {{
      {1, "ns nsec nsecs nanosecond nanoseconds"},
      {1'000, "us \u00b5s \u03bcs usec usecs microsecond microseconds"},
      {1'000'000, "ms msec msecs millisecond milliseconds"},
      {kNanosecondsInSecond, "s sec secs second seconds"},
      {60 * kNanosecondsInSecond, "m min mins minute minutes"},
      {3'600 * kNanosecondsInSecond, "h hr hrs hour hours"},
      {86'400 * kNanosecondsInSecond, "d day days"},
      {604'800 * kNanosecondsInSecond, "w week weeks"},
  }};
  for (const auto& [nanoseconds, spellings] : kUnits) {
    if (IsAmongWords(unit, spellings)) return nanoseconds;
  }
  return std::nullopt;
}

bool NeedsNoShellQuotes(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
         std::string_view("%+,-./:=@_").find(c) != std::string_view::npos;
}

}  // namespace

std::string Hex(uint64_t value) { return fmt::format("{:#x}", value); }

std::string HexBytes(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const char byte : bytes) {
    text += kDigits[static_cast<uint8_t>(byte) >> 4];
    text += kDigits[static_cast<uint8_t>(byte) & 15];
  }
  return text;
}

std::optional<uint64_t> ParseDecimal(std::string_view text) { return ParseInBase(text, 10); }

std::optional<uint64_t> ParseHex(std::string_view text) {
  return ParseInBase(HasHexPrefix(text) ? text.substr(2) : text, 16);
}

std::optional<uint64_t> ParseNumber(std::string_view text) {
  return HasHexPrefix(text) ? ParseHex(text) : ParseDecimal(text);
}

std::optional<uint64_t> ParseSize(std::string_view text) {
  text = Trim(text);
  if (HasHexPrefix(text)) return ParseHex(text);
  const size_t digits = std::min(text.find_first_not_of(kDecimalCharacters), text.size());
  const std::string_view suffix = Trim(text.substr(digits));
  if (suffix.empty() || IsAmongWords(suffix, "b byte bytes")) {
    return ParseDecimal(text.substr(0, digits));
  }
  const size_t power = std::string_view("kmgt").find(LowerAscii(suffix.front()));
  if (power == std::string_view::npos ||
      (suffix.size() > 1 && !IsAmongWords(suffix.substr(1), "b i ib byte bytes"))) {
    return std::nullopt;
  }
  return ParseScaled(text.substr(0, digits), uint64_t{1} << (10 * (power + 1)));
}

std::optional<uint64_t> ParseSeconds(std::string_view text) {
  return ParseScaled(text, kNanosecondsInSecond);
}

std::optional<uint64_t> ParseDuration(std::string_view text) {
  text = Trim(text);
  if (text.find_first_not_of(kDecimalCharacters) == text.npos) return ParseSeconds(text);
  uint64_t total = 0;
  // Units must fall, so that "1m30m", a slip for "1h30m" or "1m30s", is refused.
  for (uint64_t previous_unit = UINT64_MAX; !text.empty();) {
    const size_t digits = std::min(text.find_first_not_of(kDecimalCharacters), text.size());
    const size_t end = std::min(text.find_first_of(kDecimalCharacters, digits), text.size());
    const auto unit = NanosecondsInUnit(Trim(text.substr(digits, end - digits)));
    if (!unit || *unit >= previous_unit) return std::nullopt;
    const auto part = ParseScaled(text.substr(0, digits), *unit);
    if (!part || __builtin_add_overflow(total, *part, &total)) return std::nullopt;
    previous_unit = *unit;
    text.remove_prefix(end);
  }
  return total;
}

std::optional<std::vector<uint32_t>> ParseNumberList(std::string_view text, uint32_t largest) {
  std::vector<std::pair<uint64_t, uint64_t>> runs;
  for (const std::string_view item : Split(text, ',')) {
    const size_t dash = item.find('-');
    const auto first = ParseNumber(Trim(item.substr(0, dash)));
    const auto last = dash == item.npos ? first : ParseNumber(Trim(item.substr(dash + 1)));
    if (!first || !last || *first > *last || *last > largest) return std::nullopt;
    runs.emplace_back(*first, *last);
  }
  std::sort(runs.begin(), runs.end());
  std::vector<uint32_t> numbers;
  uint64_t next = 0;
  for (const auto& [first, last] : runs) {
    for (next = std::max(next, first); next <= last; ++next) {
      numbers.push_back(static_cast<uint32_t>(next));
    }
  }
  return numbers;
}

std::optional<std::vector<uint32_t>> ParseCpuList(std::string_view text) {
  return ParseNumberList(text, limits::kCpus - 1);
}

std::string FormatSize(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1023.95; ++unit) value /= 1024;
  return fmt::format("{:.1f} {}", value, kUnits.at(unit));
}

std::string FormatSeconds(uint64_t time_ns) {
  return fmt::format("{}.{:09}", time_ns / kNanosecondsInSecond, time_ns % kNanosecondsInSecond);
}

std::string FormatDuration(uint64_t time_ns) {
  if (time_ns < 1000) return fmt::format("{} ns", time_ns);
  constexpr std::array kUnits = {"us", "ms", "s"};
  double value = static_cast<double>(time_ns) / 1000;
  size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < kUnits.size(); ++unit) value /= 1000;
  const int decimals = static_cast<int>(value < 9.995) + static_cast<int>(value < 99.95);
  return fmt::format("{:.{}f} {}", value, decimals, kUnits.at(unit));
}

std::string FormatCpuList(const std::vector<uint32_t>& sorted_cpus) {
  std::string text;
  for (size_t first = 0, last = 0; first < sorted_cpus.size(); first = ++last) {
    while (last + 1 < sorted_cpus.size() && sorted_cpus[last + 1] == sorted_cpus[last] + 1) ++last;
    text += fmt::format("{}{}", text.empty() ? "" : ",", sorted_cpus[first]);
    if (last > first) text += fmt::format("-{}", sorted_cpus[last]);
  }
  return text;
}

std::string ShellWords(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) {
    if (!line.empty()) line += ' ';
    if (!word.empty() && std::all_of(word.begin(), word.end(), NeedsNoShellQuotes)) {
      line += word;
      continue;
    }
    line += '\'';
    for (const char c : word) line += c == '\'' ? "'\\''" : std::string(1, c);
    line += '\'';
  }
  return line;
}

std::string FormatLossCount(uint64_t counted, bool exact) {
  if (exact) return std::to_string(counted);
  return counted == 0 ? "an unknown number" : fmt::format("at least {}", counted);
}

std::string ToLower(std::string_view text) {
  std::string lower(text);
  std::transform(lower.begin(), lower.end(), lower.begin(), LowerAscii);
  return lower;
}

bool EqualsIgnoringCase(std::string_view a, std::string_view b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](char x, char y) { return LowerAscii(x) == LowerAscii(y); });
}

bool StartsWithIgnoringCase(std::string_view text, std::string_view prefix) {
  return EqualsIgnoringCase(text.substr(0, prefix.size()), prefix);
}

std::string_view Trim(std::string_view text) {
  while (!text.empty() && IsAsciiBlank(text.front())) text.remove_prefix(1);
  while (!text.empty() && IsAsciiBlank(text.back())) text.remove_suffix(1);
  return text;
}

std::string_view TakeWord(std::string_view& text) {
  size_t start = 0;
  while (start < text.size() && IsAsciiBlank(text[start])) ++start;
  size_t end = start;
  while (end < text.size() && !IsAsciiBlank(text[end])) ++end;
  const std::string_view word = text.substr(start, end - start);
  text.remove_prefix(end);
  return word;
}

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t at = text.find(separator); at != text.npos; at = text.find(separator)) {
    parts.push_back(text.substr(0, at));
    text.remove_prefix(at + 1);
  }
  parts.push_back(text);
  return parts;
}

// Not fnmatch: that gives meaning to the brackets in names like "[kernel]", and heeds the locale.
bool GlobMatch(std::string_view pattern, std::string_view text) {
  size_t p = 0;
  size_t after_star = pattern.npos;
  size_t star_matched_until = 0;
  for (size_t t = 0; t < text.size();) {
    if (p < pattern.size() && pattern[p] == '*') {
      after_star = ++p;
      star_matched_until = t;
    } else if (p < pattern.size() && (pattern[p] == '?' || pattern[p] == text[t])) {
      ++p;
      ++t;
    } else if (after_star != pattern.npos) {
      p = after_star;
      t = ++star_matched_until;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', p) == pattern.npos;
}

LineReader::LineReader(std::string_view text) : rest_(text) {
  if (rest_.starts_with("\xef\xbb\xbf")) rest_.remove_prefix(3);
  if (rest_.find('\n') == rest_.npos) line_end_ = '\r';
}

std::optional<std::string_view> LineReader::Next() {
  while (!rest_.empty()) {
    const size_t end = std::min(rest_.find(line_end_), rest_.size());
    const std::string_view line = Trim(rest_.substr(0, end));
    rest_.remove_prefix(std::min(end + 1, rest_.size()));
    ++line_number_;
    if (!line.empty()) return line;
  }
  return std::nullopt;
}

}  // namespace kmem
