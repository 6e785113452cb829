#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace kmem {

// Unlike string_view's own, these compare with a literal in a few instructions and no call.
[[gnu::always_inline]] inline bool TextStarts(std::string_view text, std::string_view start) {
  return text.size() >= start.size() &&
         (start.empty() || std::memcmp(text.data(), start.data(), start.size()) == 0);
}

// `part` is not empty. It is quickest if that starts with a rare letter.
[[gnu::always_inline]] inline size_t FindInText(std::string_view text, std::string_view part) {
  size_t at = text.find(part.front());
  while (at != std::string_view::npos && !TextStarts(text.substr(at), part)) {
    at = text.find(part.front(), at + 1);
  }
  return at;
}

[[gnu::always_inline]] inline bool TextHas(std::string_view text, std::string_view part) {
  return FindInText(text, part) != std::string_view::npos;
}

// Reads a line of a kernel log from left to right. What fails takes nothing. It is all inline
// because each byte of a large log passes through it.
class LogScanner {
 public:
  explicit LogScanner(std::string_view text) : rest_(text) {}

  static bool IsDigit(char c) { return c >= '0' && c <= '9'; }
  static bool IsLetter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }
  static bool IsNamePart(char c) { return IsLetter(c) || IsDigit(c) || c == '_'; }

  std::string_view rest() const { return rest_; }
  bool done() const { return rest_.empty(); }
  char next() const { return rest_.empty() ? '\0' : rest_.front(); }

  bool Take(char c) {
    if (rest_.empty() || rest_.front() != c) return false;
    rest_.remove_prefix(1);
    return true;
  }
  [[gnu::always_inline]] bool Take(std::string_view text) {
    if (!TextStarts(rest_, text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }
  template <typename Test>
  [[gnu::always_inline]] std::string_view While(Test test) {
    size_t count = 0;
    while (count < rest_.size() && test(rest_[count])) ++count;
    const std::string_view taken(rest_.data(), count);
    rest_.remove_prefix(count);
    return taken;
  }
  [[gnu::always_inline]] LogScanner& Blanks() {
    While([](char c) { return c == ' '; });
    return *this;
  }
  std::string_view Word() {
    return Blanks().While([](char c) { return c != ' '; });
  }
  std::string_view Name() {
    return While([](char c) { return IsNamePart(c); });
  }
  std::string_view Digits() {
    return While([](char c) { return IsDigit(c); });
  }

  // Takes all through the first `mark`, and gives what was before it.
  [[gnu::always_inline]] std::optional<std::string_view> Through(std::string_view mark) {
    const size_t at = FindInText(rest_, mark);
    if (at == std::string_view::npos) return std::nullopt;
    const std::string_view before = rest_.substr(0, at);
    rest_.remove_prefix(at + mark.size());
    return before;
  }

  // Decimal. One that 64 bits cannot hold is the largest that they can.
  [[gnu::always_inline]] std::optional<uint64_t> Number() {
    uint64_t value = 0;
    const std::string_view digits = While([&value](char c) {
      if (IsDigit(c)) value = value * 10 + static_cast<uint64_t>(c - '0');
      return IsDigit(c);
    });
    if (digits.empty()) return std::nullopt;
    constexpr size_t kSafeDigits = 19;
    return digits.size() > kSafeDigits ? UINT64_MAX : value;
  }
  // A pid, a node or an order.
  std::optional<int32_t> SmallNumber() {
    LogScanner ahead = *this;
    const std::optional<uint64_t> value = ahead.Number();
    if (!value || *value > INT32_MAX) return std::nullopt;
    *this = ahead;
    return static_cast<int32_t>(*value);
  }
  bool KilobyteUnit() { return Take("kB") || Take("KB"); }

 private:
  std::string_view rest_;
};

}  // namespace kmem
