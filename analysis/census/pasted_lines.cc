#include "kmem/analysis/census/pasted_lines.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "kmem/analysis/census/log_prefix.h"
#include "kmem/analysis/census/paste_marks.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kPastedBufferBytes = size_t{256} << 10;

bool IsPlainAscii(char c) { return static_cast<unsigned char>(c - ' ') < 0x5f || c == '\t'; }

// Colours and NULs go, and the blanks of web pages become plain ones.
void CopyVisibleText(std::string_view line, std::string& into) {
  constexpr std::array<std::string_view, 4> kBlanks = {"\u00a0", "\u202f", "\u200b", "\ufeff"};
  into.clear();
  while (!line.empty()) {
    const auto* blank = std::find_if(kBlanks.begin(), kBlanks.end(),
                                     [&](std::string_view each) { return line.starts_with(each); });
    size_t taken = 1;
    if (blank != kBlanks.end()) {
      into += ' ';
      taken = blank->size();
    } else if (line.starts_with("\x1b[") || line.starts_with("\x1b(")) {
      taken = std::min(line.find_first_not_of("0123456789;?", 2), line.size() - 1) + 1;
    } else if (line.front() != '\0' && line.front() != '\x1a') {
      into += line.front();
    }
    line.remove_prefix(taken);
  }
}

// "[  12.345678]", "[ T123]" or a terminal's "[2024-01-02 03:04:05]", but no module or address.
size_t StampLength(std::string_view line) {
  constexpr size_t kLongestStamp = 40;
  if (line.size() > 3 && line[0] == '<' && line[2] == '>') return 3;  // The log level.
  if (!line.starts_with('[') || line.starts_with("[<")) return 0;
  const size_t close = line.substr(0, kLongestStamp).find(']');
  if (close == std::string_view::npos) return 0;
  const std::string_view inner = Trim(line.substr(1, close - 1));
  if (inner.empty() || inner.back() < '0' || inner.back() > '9') return 0;
  const bool is_caller = (inner[0] == 'T' || inner[0] == 'C') && ParseDecimal(inner.substr(1));
  return is_caller || inner.find_first_of(".:") != std::string_view::npos ? close + 1 : 0;
}

// What follows a time of day with no brackets, as from `ts` or in the log of a CI job, or the
// number that `grep -n` gives a line.
std::string_view AfterBareStamp(std::string_view line, bool last_had_one) {
  constexpr size_t kLongestDate = 32;
  const size_t colon = line.substr(0, kLongestDate).find(':');
  if (colon == std::string_view::npos || colon == 0 || line[colon - 1] > '9') return line;
  std::string_view rest = line;
  if (TakeLogPrefix(rest).date.empty()) {
    return ParseDecimal(line.substr(0, colon)) ? Trim(line.substr(colon + 1)) : line;
  }
  if (last_had_one) return rest;
  // The output of `date` parts two copies, and ends in a zone and a year.
  std::string_view year = rest;
  year.remove_prefix(std::min(year.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ "), year.size()));
  return year.empty() || ParseDecimal(year) ? line : rest;
}

// `stamped` is whether a line had a bare stamp: the one before, and then this one.
PastedLine Unwrapped(std::string_view line, bool& stamped) {
  constexpr size_t kTerminalColumns = 80;
  line = WithoutPasteMarks(line);
  PastedLine pasted{.fills_terminal = line.size() == kTerminalColumns && line.back() != ' '};
  pasted.indented = line.starts_with(' ');
  line = Trim(line);
  // A wrapped row of pagetypeinfo may start with ">100000".
  while ((line.starts_with('>') && !line.starts_with(">100000 ")) || line.starts_with('|')) {
    line = Trim(line.substr(1));
  }
  const bool last_had_one = std::exchange(stamped, false);
  if (!line.empty() && line.front() < 'Z') {
    constexpr std::string_view kSyslog = " kernel: ";
    const size_t tag = line.substr(0, 100).find(kSyslog);
    const size_t before = line.size();
    line = tag != std::string_view::npos ? Trim(line.substr(tag + kSyslog.size()))
                                         : AfterBareStamp(line, last_had_one);
    stamped = line.size() != before;
  }
  while (const size_t length = StampLength(line)) line = Trim(line.substr(length));
  if (line.starts_with("kmemleak: ")) line = Trim(line.substr(line.find(' ')));
  if (line.starts_with('/') || line.starts_with("./") || line.starts_with("proc/")) {
    const std::string_view path = line.substr(0, line.find(':'));
    if (path.size() + 1 < line.size() && path.find(' ') == std::string_view::npos &&
        path.ends_with(KernelFileNameIn(path)) && !KernelFileNameIn(path).empty()) {
      pasted.path = path;
      line = Trim(line.substr(path.size() + 1));
    }
  }
  pasted.text = line;
  return pasted;
}

}  // namespace

void ForEachPastedLine(const InputFile& file, uint64_t most_bytes,
                       const std::function<void(const PastedLine& line)>& visit,
                       const std::function<size_t(std::string_view text)>& take_plain) {
  const uint64_t size = std::min(file.size(), most_bytes);
  std::vector<char> buffer(static_cast<size_t>(std::min<uint64_t>(size, kPastedBufferBytes)));
  std::string visible;
  uint64_t number = 0;
  bool after_return = false;
  bool stamped = false;
  for (uint64_t offset = 0; offset < size;) {
    const std::string_view piece(buffer.data(), file.ReadAt(offset, buffer));
    if (piece.empty()) return;
    const bool is_last = offset + piece.size() >= size;
    size_t start = 0;
    while (start < piece.size()) {
      const std::string_view taken = piece.substr(start, take_plain(piece.substr(start)));
      number += static_cast<uint64_t>(std::count(taken.begin(), taken.end(), '\n'));
      start += taken.size();
      size_t end = start;
      bool plain = true;
      for (; end < piece.size(); ++end) {
        if (IsPlainAscii(piece[end])) continue;
        if (piece[end] == '\n' || piece[end] == '\r') break;
        plain = false;
      }
      // The next piece starts with this line, unless it fills this one.
      if (end == piece.size() && !is_last && start != 0) break;
      std::string_view text = piece.substr(start, end - start);
      start = std::min(end + 1, piece.size());
      // "\r\n", and the "\r\r\n" of a terminal within a terminal, end one line.
      const bool follows_return = std::exchange(after_return, piece[start - 1] == '\r');
      if (text.empty() && follows_return) continue;
      if (!plain) {
        CopyVisibleText(text, visible);
        text = visible;
      }
      PastedLine line = Unwrapped(text, stamped);
      line.number = ++number;
      line.unended = end == piece.size() && !text.ends_with(' ');
      visit(line);
    }
    offset += start;
  }
}

std::string_view KernelFileNameIn(std::string_view path) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"meminfo", "slabinfo", "slabtop", "vmallocinfo", "buddyinfo", "pagetypeinfo", "zoneinfo",
       "allocinfo", "page_owner", "show_stacks", "kmemleak", "alloc_calls", "alloc_traces",
       "free_calls", "free_traces", "memory.stat", "cgroup.stat", "cgroups"});
  const std::string_view base = path.substr(path.rfind('/') + 1);
  for (const std::string_view name : kNames) {
    if (base.starts_with(name)) return name;
  }
  return {};
}

Heading ParseHeading(std::string_view line) {
  const auto has = [&](std::string_view part) { return line.find(part) != line.npos; };
  Heading heading{.picks_lines =
                      has("grep ") || has("head ") || has("tail ") || has("awk ") || has("sed ")};
  size_t words = 0;
  for (std::string_view rest = line; !Trim(rest).empty(); ++words) {
    std::string_view word = TakeWord(rest);
    word.remove_prefix(std::min(word.find_first_not_of("(`'\""), word.size()));
    word = word.substr(0, word.find_last_not_of("):;`'\"") + 1);
    if (heading.path.empty() && !KernelFileNameIn(word).empty()) heading.path = word;
  }
  constexpr size_t kMostWordsOfTitle = 4;
  const bool is_prompt = has("$ ") || line.find("# ", 1) != line.npos || line.ends_with('$') ||
                         (line.size() > 1 && line.ends_with('#') && !line.starts_with('#')) ||
                         (line.starts_with('#') && (has("/") || !heading.path.empty()));
  const bool is_section = line.starts_with("------ ") || line.starts_with("==> ") ||
                          (!heading.path.empty() && words <= kMostWordsOfTitle);
  const auto is_word = [](char c) {
    return (c >= '0' && c <= '9') || ((c | ' ') >= 'a' && (c | ' ') <= 'z');
  };
  if (is_prompt || is_section) {
    heading.kind = Heading::kCommand;
  } else if (line.starts_with('#') || line.starts_with("```") || (has("snip") && words <= 3) ||
             std::none_of(line.begin(), line.end(), is_word)) {
    heading.kind = Heading::kFiller;
  }
  return heading;
}

std::string LabelOfPath(std::string_view path) {
  const std::string_view name = KernelFileNameIn(path);
  const size_t slash = path.rfind('/');
  if (slash == std::string_view::npos || path.substr(slash + 1) != name ||
      path.find('*') != std::string_view::npos) {
    return {};
  }
  std::string_view folder = path.substr(0, slash + 1);
  if (name.starts_with("alloc_")) {
    folder.remove_suffix(1);
    return std::string(folder.substr(folder.rfind('/') + 1));
  }
  constexpr std::string_view kRoot = "cgroup/";
  const size_t root = folder.find(kRoot);
  if (root == std::string_view::npos) return "?" + std::string(path.substr(0, slash));
  folder.remove_prefix(root + kRoot.size());
  for (const std::string_view mount : {"memory/", "unified/"}) {
    if (folder.starts_with(mount)) folder.remove_prefix(mount.size());
  }
  return "/" + std::string(folder.substr(0, folder.empty() ? 0 : folder.size() - 1));
}

}  // namespace kmem
