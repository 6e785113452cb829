#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kmem {

std::string Hex(uint64_t value);               // "0x1a"
std::string HexBytes(std::string_view bytes);  // "01ab", as build-ids are written

// Each takes the whole of `text` or gives nothing.
std::optional<uint64_t> ParseDecimal(std::string_view text);
std::optional<uint64_t> ParseHex(std::string_view text);      // Either case; "0x" is optional.
std::optional<uint64_t> ParseNumber(std::string_view text);   // Hex after "0x", else decimal.
std::optional<uint64_t> ParseSize(std::string_view text);     // "4096", "64K", "1.5MiB", "2g"
std::optional<uint64_t> ParseSeconds(std::string_view text);  // "12.5", as exact nanoseconds
// "340us", "2 s", "5min", "1h30m", as exact nanoseconds. A bare number is seconds.
std::optional<uint64_t> ParseDuration(std::string_view text);
// "0,2-3", sorted and without repeats. No number may be above `largest`, which bounds the result.
std::optional<std::vector<uint32_t>> ParseNumberList(std::string_view text, uint32_t largest);
std::optional<std::vector<uint32_t>> ParseCpuList(std::string_view text);

std::string FormatSize(uint64_t bytes);        // "512 B", "1.5 MiB"
std::string FormatSeconds(uint64_t time_ns);   // "12.500000000"
std::string FormatDuration(uint64_t time_ns);  // "340 us", "1.25 s"
std::string FormatCpuList(const std::vector<uint32_t>& sorted_cpus);
// As one would type them in a shell.
std::string ShellWords(const std::vector<std::string>& words);
// "12"; or, where a loss was of unknown size, "at least 12" or "an unknown number".
std::string FormatLossCount(uint64_t counted, bool exact);

// Of ASCII letters only, whatever the locale.
std::string ToLower(std::string_view text);
bool EqualsIgnoringCase(std::string_view a, std::string_view b);
bool StartsWithIgnoringCase(std::string_view text, std::string_view prefix);

std::string_view Trim(std::string_view text);
// Removes the first blank-separated word from `text` and returns it; empty when none is left.
std::string_view TakeWord(std::string_view& text);
std::vector<std::string_view> Split(std::string_view text, char separator);

// Shell-style matching with `*` and `?`.
bool GlobMatch(std::string_view pattern, std::string_view text);

// The lines of a text file as people save it: with a BOM, CRLF, blank lines or stray blanks.
// `text` must outlive the reader.
class LineReader {
 public:
  explicit LineReader(std::string_view text);

  // The next line that is not blank, trimmed.
  std::optional<std::string_view> Next();
  size_t line_number() const { return line_number_; }

 private:
  std::string_view rest_;
  char line_end_ = '\n';
  size_t line_number_ = 0;
};

}  // namespace kmem
