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
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  std::string suffix(Trim(text.substr(digits)));
  for (char& c : suffix) c = static_cast<char>(c | 0x20);
  if (suffix.empty() || suffix == "b") return ParseDecimal(text.substr(0, digits));
  const size_t power = std::string_view("kmgt").find(suffix.front());
  const std::string rest = suffix.substr(1);
  if (power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "ib")) {
    return std::nullopt;
  }
  return ParseScaled(text.substr(0, digits), uint64_t{1} << (10 * (power + 1)));
}

std::optional<uint64_t> ParseSeconds(std::string_view text) {
  return ParseScaled(text, kNanosecondsInSecond);
}

std::optional<std::vector<uint32_t>> ParseCpuList(std::string_view text) {
  std::vector<std::pair<uint64_t, uint64_t>> runs;
  for (const std::string_view item : Split(text, ',')) {
    const size_t dash = item.find('-');
    const auto first = ParseDecimal(Trim(item.substr(0, dash)));
    const auto last = dash == item.npos ? first : ParseDecimal(Trim(item.substr(dash + 1)));
    if (!first || !last || *first > *last || *last >= limits::kCpus) return std::nullopt;
    runs.emplace_back(*first, *last);
  }
  std::sort(runs.begin(), runs.end());
  std::vector<uint32_t> cpus;
  uint64_t next = 0;
  for (const auto& [first, last] : runs) {
    for (next = std::max(next, first); next <= last; ++next) {
      cpus.push_back(static_cast<uint32_t>(next));
    }
  }
  return cpus;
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
