#include "kmem/analysis/census/stack_line.h"

#include <algorithm>
#include <array>

#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

bool IsSymbolCharacter(char c) {
  return (c >= 'a' && c <= 'z') || c == '_' || (c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') ||
         c == '.' || c == '$';
}

bool IsModuleName(std::string_view word) {
  // What stands in brackets in a mail, and is no module.
  constexpr auto kRemarks =
      std::to_array<std::string_view>({"inline", "snip", "snipped", "cut", "truncated"});
  const auto fits = [](char c) { return (IsSymbolCharacter(c) && c != '.') || c == '-'; };
  return !word.empty() && std::all_of(word.begin(), word.end(), fits) && !IsListed(word, kRemarks);
}

// "mm/slub.c:3817" or "??:?", perhaps with a bracket at either end.
bool IsSourcePlace(std::string_view word) {
  const size_t colon = word.rfind(':');
  if (colon == std::string_view::npos || colon < 2 || colon + 1 == word.size()) return false;
  const char after = word[colon + 1];
  return after == '?' || (after >= '0' && after <= '9' && word.rfind('.', colon) != word.npos);
}

// Reads what follows the place: source lines, and the module. False if it is anything else.
bool ReadFrameTail(std::string_view tail, StackLine& frame, bool& has_source) {
  bool after_bracket = false;
  for (std::string_view word = TakeWord(tail); !word.empty(); word = TakeWord(tail)) {
    if (word.starts_with('[')) {
      // With CONFIG_STACKTRACE_BUILD_ID, it is "[fat 0123abcd]".
      if (!word.ends_with(']') && !TakeWord(tail).ends_with(']')) return false;
      word = word.substr(1, word.find(']') - 1);
      if (IsModuleName(word)) frame.module = word;
    } else if (IsSourcePlace(word)) {
      has_source = true;
    } else if (after_bracket && tail.empty() && IsModuleName(word) && word.front() >= '0' &&
               (word.front() < 'A' || word.front() > 'Z')) {
      frame.module = word;  // decode_stacktrace.sh drops the module's brackets.
    } else if (word.starts_with('<')) {
      return true;  // "<--- here"
    } else if (!word.starts_with('(') && !word.ends_with(')') &&
               !(has_source && word.find('/') != word.npos)) {
      return false;
    }
    after_bracket = has_source && word.ends_with(')');
  }
  return true;
}

}  // namespace

std::optional<StackLine> ParseStackLine(std::string_view line) {
  std::string_view address;
  if (line.starts_with("[<") || line.starts_with("[0x")) {
    const size_t close = line.find(']');
    if (close == std::string_view::npos) return std::nullopt;
    address = line.substr(0, close + 1);
    line = Trim(line.substr(close + 1));
    if (line.empty() || line == "(null)") return StackLine{};
  }
  const auto length = static_cast<size_t>(
      std::find_if_not(line.begin(), line.end(), IsSymbolCharacter) - line.begin());
  if (length == 0) return std::nullopt;
  StackLine frame{.function = line.substr(0, length)};
  std::string_view tail = line.substr(length);
  bool certain = !address.empty();
  if (tail.size() > 1 && tail[0] == '+' && tail[1] >= '0' && tail[1] <= '9') {
    TakeWord(tail);
    certain = true;
  } else if (!tail.empty() && tail[0] != ' ' && tail[0] != '\t') {
    return std::nullopt;
  } else if (line[0] >= '0' && line[0] <= '9') {
    if (!line.starts_with("0x") || !ParseHex(frame.function)) return std::nullopt;
    frame.function = {};
    certain = true;
  }
  frame.place = line.substr(0, line.size() - tail.size());
  bool has_source = false;
  if (!ReadFrameTail(tail, frame, has_source) || !(certain || has_source)) return std::nullopt;
  return frame;
}

std::vector<StackLine> ParseStackLines(std::string_view text) {
  std::vector<StackLine> frames;
  LineReader lines(text);
  while (const std::optional<std::string_view> line = lines.Next()) {
    const std::optional<StackLine> frame = ParseStackLine(*line);
    if (!frame || frame->place.empty()) continue;
    const uint64_t address = frame->function.empty() ? ParseHex(frame->place).value_or(0) : 1;
    if (address != 0 && address != UINT32_MAX && address != UINT64_MAX) frames.push_back(*frame);
  }
  return frames;
}

}  // namespace kmem
