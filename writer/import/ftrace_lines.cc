#include "kmem/writer/import/ftrace_lines.h"

#include <algorithm>
#include <cstring>

namespace kmem {
namespace {

constexpr size_t kLongestFtraceLine = size_t{64} << 10;

// Where the first line ends. Some serial terminals log a carriage return alone.
size_t FindLineEnd(std::string_view text) {
  constexpr size_t kStep = 512;
  for (size_t at = 0; at < text.size(); at += kStep) {
    const std::string_view step = text.substr(at, kStep);
    const size_t feed = step.find('\n');
    const size_t end = std::min(feed, step.substr(0, feed).find('\r'));
    if (end != std::string_view::npos) return at + end;
  }
  return std::string_view::npos;
}

// Looks at eight bytes at once, since it sees every byte of the file.
bool IsPrintableAscii(std::string_view line) {
  constexpr uint64_t kEach = 0x0101010101010101;
  uint64_t odd = 0;
  for (; line.size() >= sizeof odd; line.remove_prefix(sizeof odd)) {
    uint64_t bytes = 0;
    std::memcpy(&bytes, line.data(), sizeof bytes);
    odd |= bytes | (bytes - ' ' * kEach);
  }
  return (odd & 0x80 * kEach) == 0 &&
         std::all_of(line.begin(), line.end(), [](char c) { return c >= ' ' && c <= '~'; });
}

}  // namespace

std::optional<std::string_view> FtraceLines::Next() {
  if (number_ != 0) SkipLineEnd();
  if (cursor_.remaining() == 0) return std::nullopt;
  std::string_view ahead = cursor_.Peek(1024);
  size_t end = FindLineEnd(ahead);
  if (end == std::string_view::npos) {
    ahead = cursor_.Peek(kLongestFtraceLine);
    end = FindLineEnd(ahead);
  }
  const std::string_view line = ahead.substr(0, std::min(end, kLongestFtraceLine));
  cursor_.Skip(line.size());
  ++number_;
  ended_ = cursor_.remaining() != 0;
  return IsPrintableAscii(line) ? line : Clean(line);
}

// adb may have put two carriage returns before the line feed.
void FtraceLines::SkipLineEnd() {
  while (cursor_.remaining() != 0) {
    const std::string_view ahead = cursor_.Peek(3);
    if (ahead.front() == '\n' || ahead.front() == '\r') {
      const size_t feed = ahead.substr(0, 3).find_first_not_of('\r');
      cursor_.Skip(feed != std::string_view::npos && ahead[feed] == '\n' ? feed + 1 : 1);
      return;
    }
    const std::string_view rest = ahead.substr(0, FindLineEnd(ahead));
    nuls_ += static_cast<uint64_t>(std::count(rest.begin(), rest.end(), '\0'));
    cursor_.Skip(rest.size());
  }
}

std::string_view FtraceLines::Clean(std::string_view line) {
  cleaned_.clear();
  while (!line.empty()) {
    size_t length = 1;
    if (line.front() == '\0') {
      ++nuls_;
    } else if (line.starts_with("\x1b[")) {
      length = std::min(line.find_first_not_of("0123456789;?", 2), line.size() - 1) + 1;
      // A terminal's log has colours anywhere, and other commands only around a prompt. One
      // within a line is part of a name.
      const char command = line[length - 1];
      if (command != 'm' && command != 'K' && !cleaned_.empty()) cleaned_ += line.substr(0, length);
    } else if (line.starts_with("\xef\xbb\xbf")) {
      length = 3;
    } else if (line.starts_with("\xc2\xa0")) {
      length = 2;
      cleaned_ += ' ';
    } else {
      cleaned_ += line.front();
    }
    line.remove_prefix(length);
  }
  return cleaned_;
}

}  // namespace kmem
