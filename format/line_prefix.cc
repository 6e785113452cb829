#include "kmem/format/line_prefix.h"

#include <algorithm>

#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr std::string_view kPrefixDigits = "0123456789";

bool StartsWithDigit(std::string_view text) {
  return !text.empty() && text.front() >= '0' && text.front() <= '9';
}

bool ConsistsOf(std::string_view text, std::string_view characters) {
  return !text.empty() && text.find_first_not_of(characters) == std::string_view::npos;
}

bool IsMonthOrWeekday(std::string_view word) {
  constexpr std::string_view kNames =
      "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec Mon Tue Wed Thu Fri Sat Sun";
  return word.size() == 3 && kNames.find(word) != std::string_view::npos;
}

bool IsDatePart(std::string_view word) {
  return IsMonthOrWeekday(word) ||
         (StartsWithDigit(word) && ConsistsOf(word, "0123456789:.,/+-TZ"));
}

bool HasTimeOfDay(std::string_view word) {
  const size_t colon = word.find(':');
  return colon != std::string_view::npos && colon + 5 < word.size() && word[colon + 3] == ':' &&
         StartsWithDigit(word.substr(colon + 4));
}

// "[   12.345678]", "[Tue Dec 29 03:18:00 2026]", "[  +0.000012]" or printk's caller "[  T123]".
// A trace's CPU column, "[001]", is none.
bool TakeBracket(PrefixedLine& line) {
  constexpr size_t kLongest = 48;
  const size_t close = line.text.substr(0, kLongest).find(']');
  if (close == std::string_view::npos) return false;
  std::string_view inner = Trim(line.text.substr(1, close - 1));
  const bool caller = (inner.starts_with('T') || inner.starts_with('C')) &&
                      ConsistsOf(inner.substr(1), kPrefixDigits);
  const size_t mark = inner.find_first_of(".:");
  if (!caller && (mark == std::string_view::npos || !StartsWithDigit(inner.substr(mark + 1)))) {
    return false;
  }
  if (const std::string_view first = TakeWord(inner); first.find('.') != std::string_view::npos) {
    if (const std::optional<uint64_t> time_ns = ParseSeconds(first)) line.log_ns = time_ns;
  }
  line.text.remove_prefix(close + 1);
  return true;
}

// "<4>" of a raw log, "4,812,530104000,-;" of /dev/kmsg, or "17:" of grep -n.
bool TakeNumbers(PrefixedLine& line) {
  constexpr size_t kLongestLineNumber = 8;
  const std::string_view text = line.text;
  const bool level = text.front() == '<';
  size_t end = text.find_first_not_of(kPrefixDigits, level ? 1 : 0);
  if (end == std::string_view::npos || end == (level ? 1 : 0)) return false;
  if (!level && text[end] == ',') {
    end = text.find_first_of("; ");
    if (end == std::string_view::npos || text[end] != ';') return false;
    const std::vector<std::string_view> parts = Split(text.substr(0, end), ',');
    const std::optional<uint64_t> time_us = ParseDecimal(parts.size() >= 4 ? parts[2] : "");
    if (!time_us) return false;
    line.log_ns = *time_us * 1000;
  } else if (text[end] != (level ? '>' : ':') || end > kLongestLineNumber) {
    return false;
  }
  line.text.remove_prefix(end + 1);
  return true;
}

// "kern  :warn  : " of dmesg -x.
bool TakeFacility(PrefixedLine& line) {
  if (!line.text.starts_with("kern  :") && !line.text.starts_with("kern :")) return false;
  const size_t end = line.text.find(':', 7);
  if (end == std::string_view::npos) return false;
  line.text.remove_prefix(end + 1);
  return true;
}

// All up to syslog's tag "kernel:", whatever the date looks like.
bool TakeKernelTag(PrefixedLine& line) {
  constexpr int kMostWords = 9;
  std::string_view rest = line.text;
  std::string_view host;
  for (int words = 0; words < kMostWords; ++words) {
    const std::string_view word = TakeWord(rest);
    if (word == "kernel:" || word == "kernel[0]:") {
      if (!host.empty()) line.host = host;
      line.text = rest;
      return true;
    }
    if (word.empty() || word.front() == '[' || word.back() == ':') break;
    if (word.starts_with("kern.")) continue;
    host = IsDatePart(word) ? std::string_view() : word;
  }
  return false;
}

// What logcat has after the time: "PID TID LEVEL TAG :".
void SkipLogcatColumns(std::string_view& text) {
  std::string_view rest = text;
  const bool ids = ParseDecimal(TakeWord(rest)) && ParseDecimal(TakeWord(rest));
  const std::string_view level = TakeWord(rest);
  const size_t colon = rest.substr(0, 32).find(": ");
  if (ids && level.size() == 1 && ConsistsOf(level, "VDIWEF") && colon != std::string_view::npos) {
    text = rest.substr(colon + 1);
  }
}

// A date that ends in the time of day, and the "HOST TAG:" that follows it in syslog.
bool TakeDate(PrefixedLine& line) {
  constexpr int kMostWords = 4;
  std::string_view rest = line.text;
  std::string_view word;
  for (int words = 0; !HasTimeOfDay(word); ++words) {
    word = TakeWord(rest);
    if (words == kMostWords || !IsDatePart(word)) return false;
  }
  const bool syslog = !StartsWithDigit(line.text);
  line.text = rest;
  SkipLogcatColumns(line.text);
  if (const std::string_view host = TakeWord(rest);
      syslog && !host.starts_with('[') && TakeWord(rest).ends_with(':')) {
    line.host = host;
    line.text = rest;
  }
  return true;
}

bool TakeOnePrefix(PrefixedLine& line) {
  const char start = line.text.front();
  if (start == '[') return TakeBracket(line);
  if (start == '<') return TakeNumbers(line);
  // Most lines have no prefix, and start with a name in lower case.
  if (!line.logged && start >= 'a' && start <= 'z' && !line.text.starts_with("kern")) return false;
  return TakeFacility(line) || TakeKernelTag(line) || TakeDate(line) || TakeNumbers(line);
}

}  // namespace

PrefixedLine SplitLinePrefix(std::string_view line) {
  PrefixedLine split{.text = Trim(line)};
  while (!split.text.empty()) {
    if (split.text.front() == '>') {
      ++split.quotes;
      split.text.remove_prefix(1);
    } else if (split.text.starts_with("^C")) {
      split.text.remove_prefix(2);
    } else if (TakeOnePrefix(split)) {
      split.logged = true;
    } else {
      break;
    }
    split.text = Trim(split.text);
  }
  return split;
}

}  // namespace kmem
