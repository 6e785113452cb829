#include "kmem/analysis/census/log_lines.h"

#include <algorithm>

#include "kmem/analysis/census/log_scanner.h"
#include "kmem/analysis/census/paste_marks.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// The kernel's own lines have at most 1 KiB, and a logger may join a few.
constexpr size_t kLongestLogLine = size_t{1} << 16;

// Whether there may be escapes or control characters. Most logs have none,
// so this looks at all of a read at once, in blocks that the compiler makes vectors of.
bool MayNeedCleaning(std::string_view bytes) {
  const auto is_odd = [](char c) {
    return static_cast<unsigned char>(
        ((static_cast<signed char>(c) < ' ') & (c != '\n') & (c != '\r')) | (c == '\\'));
  };
  constexpr size_t kBlock = 32;
  unsigned char found = 0;
  size_t at = 0;
  for (; at + kBlock <= bytes.size() && found == 0; at += kBlock) {
    for (size_t i = 0; i < kBlock; ++i) found |= is_odd(bytes[at + i]);
  }
  for (; at < bytes.size() && found == 0; ++at) found |= is_odd(bytes[at]);
  return found != 0 || TextHas(bytes, "#01");
}

// The flags of any report give it away.
bool IsQuotedPrintable(std::string_view line) {
  return TextHas(line, "=3D0") || line == "Content-Transfer-Encoding: quoted-printable";
}

// The value of one key of journalctl's JSON, with its escapes.
std::string_view JournalField(std::string_view line, std::string_view quoted_key) {
  LogScanner in(line);
  if (!in.Through(quoted_key) || !in.Blanks().Take(':') || !in.Blanks().Take('"')) return {};
  bool escaped = false;
  return in.While([&escaped](char c) {
    if (c == '"' && !escaped) return false;
    escaped = c == '\\' && !escaped;
    return true;
  });
}

}  // namespace

void LogLineSplitter::Feed(std::string_view bytes) {
  // Some consoles end a line with CR alone. Each search goes on from where its last one stopped.
  size_t feed = bytes.find('\n');
  size_t carriage = bytes.find('\r');
  size_t start = 0;
  const bool is_plain = !MayNeedCleaning(bytes);
  for (size_t end = 0; (end = std::min(feed, carriage)) != std::string_view::npos;) {
    const std::string_view line = bytes.substr(start, end - start);
    if (!partial_.empty() || line.size() > kLongestLogLine) {
      Hold(line);
      AddFileLine(partial_, false);
      partial_.clear();
    } else if (!line.empty()) {
      is_plain_ = is_plain;
      AddFileLine(line, false);
      is_plain_ = false;
    }
    start = end + 1;
    if (end == feed) {
      ++number_;
      feed = bytes.find('\n', start);
    } else {
      carriage = bytes.find('\r', start);
    }
  }
  Hold(bytes.substr(start));
}

// A log that has lost its newlines is taken in parts, each of which starts at a stamp if it can.
void LogLineSplitter::Hold(std::string_view bytes) {
  while (partial_.size() + bytes.size() > kLongestLogLine) {
    const size_t room = kLongestLogLine - partial_.size();
    partial_ += bytes.substr(0, room);
    bytes.remove_prefix(room);
    constexpr size_t kHalf = kLongestLogLine / 2;
    const size_t end =
        kHalf + std::min(FindKernelStamp(std::string_view(partial_).substr(kHalf)), kHalf);
    AddFileLine(std::string_view(partial_).substr(0, end), false);
    partial_.erase(0, end);
  }
  partial_ += bytes;
}

void LogLineSplitter::Finish() {
  if (!partial_.empty()) AddFileLine(partial_, true);
  partial_.clear();
}

std::string_view LogLineSplitter::Clean(std::string_view raw) {
  if (is_plain_ || !MayNeedCleaning(raw)) return raw;
  clean_.clear();
  const auto is_text = [](char c) {
    return static_cast<unsigned char>(c) >= ' ' && c != '#' && c != '\\' && c != '\xc2' &&
           c != '\xef';
  };
  for (LogScanner in(raw); clean_ += in.While(is_text), !in.done();) {
    if (in.Take("#012") || in.Take("\\x0a") || in.Take("\\n")) {
      clean_ += '\n';
    } else if (in.Take('\t') || in.Take("#011") || in.Take("\xc2\xa0")) {
      clean_ += ' ';
    } else if (in.Take("\x1b[")) {  // A terminal's colour or movement.
      in.While([](char c) { return c >= ' ' && c <= '?'; });
      in.Take(in.next());
    } else if (!in.Take('\0') && !in.Take("#015") && !in.Take("\xef\xbb\xbf")) {
      clean_ += in.next();
      in.Take(in.next());
    }
  }
  return clean_;
}

// A mail as it was sent. Returns whether the line goes on in the next one.
bool LogLineSplitter::AddQuotedPrintable(std::string_view raw) {
  const bool goes_on = raw.ends_with('=');
  LogScanner in(raw.substr(0, raw.size() - (goes_on ? 1 : 0)));
  while (const std::optional<std::string_view> plain = in.Through("=")) {
    const std::string_view digits = in.rest().substr(0, 2);
    const std::optional<uint64_t> byte = digits.size() == 2 ? ParseHex(digits) : std::nullopt;
    decoded_.append(*plain) += byte ? static_cast<char>(*byte) : '=';
    if (byte) in.Take(digits);
  }
  decoded_ += in.rest();
  return goes_on && decoded_.size() < kLongestLogLine;
}

void LogLineSplitter::AddFileLine(std::string_view raw, bool is_last) {
  quoted_printable_ = quoted_printable_ || IsQuotedPrintable(raw);
  std::string joined;
  if (quoted_printable_) {
    is_plain_ = false;
    if (AddQuotedPrintable(raw) && !is_last) return;
    joined.swap(decoded_);
    raw = joined;
  }
  LogLine line{.number = number_, .width = raw.size(), .is_last = is_last};
  if (TextStarts(raw, "{\"") && TextHas(raw, "\"__CURSOR\"")) {
    if (JournalField(raw, "\"_TRANSPORT\"") != "kernel") return;
    const auto microseconds =
        LogScanner(JournalField(raw, "\"_SOURCE_MONOTONIC_TIMESTAMP\"")).Number();
    if (microseconds && *microseconds <= INT64_MAX / 1000) {
      line.prefix.time_ns = *microseconds * 1000;
    }
    line.prefix.host = JournalField(raw, "\"_HOSTNAME\"");
    line.prefix.present = true;
    return AddCleanLine(Clean(JournalField(raw, "\"MESSAGE\"")), line);
  }
  std::string_view text = Clean(WithoutPasteMarks(raw));
  const size_t indent =
      LogScanner(text).While([](char c) { return c == ' ' || c == '>' || c == '|'; }).size();
  if (indent == text.size()) return;
  line.prefix = TakeLogPrefix(text);
  if (line.prefix.present) indent_ = indent;
  line.indented = indent > indent_;
  AddCleanLine(text, line);
}

void LogLineSplitter::AddCleanLine(std::string_view text, LogLine& line) {
  const bool is_last = line.is_last;
  line.is_last = false;
  // On a console a message starts wherever the cursor is: after a prompt, or within another one.
  for (size_t stamp = 0;; text.remove_prefix(stamp)) {
    if (stamp != 0) {
      const LogPrefix inner = TakeLogPrefix(text);
      line.prefix.time_ns = inner.time_ns;
      line.prefix.caller = inner.caller;
      line.prefix.present = true;
    }
    stamp = text.empty() ? std::string_view::npos : FindKernelStamp(text.substr(1));
    if (stamp != std::string_view::npos) ++stamp;
    LogScanner in(text.substr(0, stamp));
    while (const std::optional<std::string_view> part =
               is_plain_ ? std::nullopt : in.Through("\n")) {
      line.text = *part;
      take_(line);
      line.prefix.present = true;
      in.Blanks();
    }
    line.text = in.rest();
    line.is_last = is_last && stamp == std::string_view::npos;
    take_(line);
    if (stamp == std::string_view::npos) return;
  }
}

}  // namespace kmem
