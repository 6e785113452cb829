#include "kmem/writer/decode/trace_header.h"

#include "kmem/format/limits.h"
#include "kmem/format/text.h"

// A task's name may hold anything, so columns are taken from the right. Each Take function changes
// nothing if its column is not there.
namespace kmem {
namespace {

using Tasks = TraceForm::Tasks;
using Clock = TraceForm::Clock;

constexpr size_t kCommWidth = 15;
constexpr size_t kLatencyCommWidth = 8;

bool IsColumnGap(char c) { return c == ' ' || c == '\t'; }
bool IsColumnDigit(char c) { return c >= '0' && c <= '9'; }

void DropTrailingGap(std::string_view& text) {
  while (!text.empty() && IsColumnGap(text.back())) text.remove_suffix(1);
}

// `text` has no gap at its end, before or after.
std::string_view TakeLastWord(std::string_view& text) {
  size_t start = text.size();
  while (start != 0 && !IsColumnGap(text[start - 1])) --start;
  const std::string_view word = text.substr(start);
  text = text.substr(0, start);
  DropTrailingGap(text);
  return word;
}

size_t LeadingDigits(std::string_view word) {
  size_t count = 0;
  while (count < word.size() && IsColumnDigit(word[count])) ++count;
  return count;
}

std::optional<int32_t> ParseTaskId(std::string_view text) {
  if (text == "-1") return kUnknownPid;
  const std::optional<uint64_t> id = ParseDecimal(text);
  return id && *id <= INT32_MAX ? std::optional(static_cast<int32_t>(*id)) : std::nullopt;
}

bool SetHeaderCpu(std::string_view digits, TraceHeader& header) {
  const std::optional<uint64_t> cpu = ParseDecimal(digits);
  if (!cpu || *cpu >= limits::kCpus) return false;
  header.cpu = static_cast<uint32_t>(*cpu);
  header.form.has_cpu = true;
  return true;
}

uint32_t ContextOfFlagBits(uint64_t bits) {
  if ((bits & 0x40) != 0) return 3;
  if ((bits & 0x08) != 0) return 2;
  return (bits & 0x10) != 0 ? 1 : 0;
}

// Letters, whose places differ in real-time kernels, or "-0x10" from `trace-cmd report -R`.
uint32_t ContextOfFlags(std::string_view flags) {
  if (flags.starts_with("-0x")) return ContextOfFlagBits(ParseHex(flags.substr(1)).value_or(0));
  for (const char letter : flags) {
    if (letter == 'z' || letter == 'Z') return 3;
    if (letter == 'h' || letter == 'H') return 2;
    if (letter == 's') return 1;
  }
  return 0;
}

// The first letter tells whether interrupts were off.
bool LooksLikeFlags(std::string_view word) {
  return word.size() >= 3 && word.size() <= 9 &&
         std::string_view(".dDbX").find(word.front()) != std::string_view::npos;
}

// "17.537693", "17537693us+", or a counter's "17537693".
bool SetHeaderTime(std::string_view word, TraceHeader& header) {
  const size_t digits = LeadingDigits(word);
  const std::string_view rest = word.substr(digits);
  constexpr size_t kMostDecimals = 9;
  std::optional<uint64_t> time;
  Clock clock = Clock::kTicks;
  if (rest.empty()) {
    time = ParseDecimal(word);
  } else if (rest.starts_with("us") && rest.size() <= 3 && digits <= 16) {
    clock = Clock::kMicroseconds;
    time = ParseDecimal(word.substr(0, digits));
    if (time) *time *= 1000;
  } else if (digits != 0 && rest.front() == '.' && rest.size() <= kMostDecimals + 1) {
    clock = Clock::kSeconds;
    time = ParseSeconds(word);
  }
  if (!time) return false;
  header.time_ns = *time;
  header.form.clock = clock;
  header.form.decimals = clock == Clock::kSeconds ? static_cast<uint8_t>(rest.size() - 1) : 0;
  return true;
}

// Tells the name of a task from what stands before it, by the padding or else by the name's limit.
void SetHeaderComm(std::string_view text, size_t width, TraceHeader& header) {
  text = Trim(text);
  size_t cut = text.rfind("  ");
  if (cut == std::string_view::npos) cut = text.rfind('\t');
  if (text.size() <= width) {
    if (cut != std::string_view::npos && !Trim(text.substr(0, cut)).ends_with(':')) cut = text.npos;
    if (const size_t file = text.find(".dat: "); cut == text.npos && file != text.npos)
      cut = file + 5;
  } else if (cut == std::string_view::npos || text.size() - cut > width + 2) {
    const size_t earliest = text.size() - width - 1;
    cut = text.find(": ", earliest == 0 ? 0 : earliest - 1);
    cut = cut != std::string_view::npos ? cut + 1 : text.find(' ', earliest);
    if (cut == std::string_view::npos) cut = text.rfind(' ');
  }
  if (cut != std::string_view::npos) {
    header.lead = Trim(text.substr(0, cut));
    text = Trim(text.substr(cut));
  }
  const bool perfs_unknown = text.starts_with(':') && ParseTaskId(text.substr(1));
  if (text != "<...>" && text != "<unknown>" && !perfs_unknown) header.comm = text;
}

// "COMM-TID", "COMM TID", "COMM PID/TID", or the ids alone. Anything else is the lead.
void SetHeaderTask(std::string_view text, size_t width, TraceHeader& header) {
  std::string_view rest = text;
  const std::string_view word = TakeLastWord(rest);
  const size_t dash = word.rfind('-');
  const size_t slash = word.find('/');
  const auto pid = slash != word.npos ? ParseTaskId(word.substr(0, slash)) : header.task.pid;
  if (const auto tid = ParseTaskId(word.substr(slash + 1)); pid && tid) {
    header.task = {*pid, *tid};
    header.form.tasks = rest.empty() ? Tasks::kIds : Tasks::kSpaced;
    SetHeaderComm(rest, width, header);
  } else if (const auto id =
                 dash != word.npos ? ParseTaskId(word.substr(dash + 1)) : std::nullopt) {
    header.task.tid = *id;
    header.form.tasks = Tasks::kDashed;
    SetHeaderComm(text.substr(0, text.size() - word.size() + dash), width, header);
  } else {
    header.lead = text;
  }
}

// "(   2140)" or "(-------)".
void TakeTgid(std::string_view& text, TraceHeader& header) {
  if (!text.ends_with(')')) return;
  const size_t open = text.rfind('(');
  if (open == std::string_view::npos) return;
  header.task.pid =
      ParseTaskId(Trim(text.substr(open + 1, text.size() - open - 2))).value_or(kUnknownPid);
  text = text.substr(0, open);
  DropTrailingGap(text);
}

// "[001]", with flags after it or none.
bool TakeBracketedCpu(std::string_view& text, TraceHeader& header) {
  constexpr size_t kLongestFlags = 12;
  const size_t close = text.rfind(']');
  const size_t open = text.rfind('[', close);
  if (close == std::string_view::npos || open == std::string_view::npos) return false;
  const std::string_view flags = Trim(text.substr(close + 1));
  if (flags.size() > kLongestFlags || flags.find(' ') != std::string_view::npos ||
      (!flags.empty() && IsColumnDigit(flags.front())) ||
      !SetHeaderCpu(text.substr(open + 1, close - open - 1), header)) {
    return false;
  }
  header.context = ContextOfFlags(flags);
  text = text.substr(0, open);
  DropTrailingGap(text);
  return true;
}

// The latency format's "1d.h2.", or the "  1" of `perf script -L`, which only its width tells
// from a thread id.
bool TakeLatencyCpu(std::string_view& text, TraceHeader& header) {
  std::string_view rest = text;
  const std::string_view word = TakeLastWord(rest);
  const std::string_view flags = word.substr(LeadingDigits(word));
  std::string_view before = rest;
  const bool fits = flags.empty() ? text.size() - rest.size() == 4 &&
                                        LeadingDigits(TakeLastWord(before)) != 0 && !before.empty()
                                  : LooksLikeFlags(flags);
  if (!fits || !SetHeaderCpu(word.substr(0, word.size() - flags.size()), header)) return false;
  header.context = ContextOfFlags(flags);
  text = rest;
  return true;
}

void SetHeaderColumns(std::string_view text, TraceHeader& header) {
  const bool latency = TakeLatencyCpu(text, header);
  if (!latency) TakeBracketedCpu(text, header);
  TakeTgid(text, header);
  SetHeaderTask(text, latency ? kLatencyCommWidth : kCommWidth, header);
}

// options/verbose: "COMM TID CPU FLAGS PREEMPT INDEX [HEX-TIME] 1.234ms (+0.012ms)".
std::optional<TraceHeader> ParseVerboseHeader(std::string_view text) {
  TraceHeader header;
  const bool ticks = !TakeLastWord(text).ends_with("ms)");
  TakeLastWord(text);
  const std::string_view stamp = TakeLastWord(text);
  if (!stamp.starts_with('[') || !stamp.ends_with(']')) return std::nullopt;
  const std::optional<uint64_t> time = ParseHex(stamp.substr(1, stamp.size() - 2));
  for (int skipped = 0; skipped < 2; ++skipped) TakeLastWord(text);
  const std::optional<uint64_t> flags = ParseDecimal(TakeLastWord(text));
  if (!time || !flags || !SetHeaderCpu(TakeLastWord(text), header)) return std::nullopt;
  header.time_ns = ticks ? *time : *time * 1000;
  header.form.clock = ticks ? Clock::kTicks : Clock::kMicroseconds;
  header.context = ContextOfFlagBits(*flags);
  SetHeaderTask(text, kCommWidth, header);
  return header;
}

// The "1)" that shares its cell with the next column.
void TakeGraphCpu(std::string_view& cell, TraceHeader& header) {
  const size_t digits = LeadingDigits(cell);
  if (cell.substr(digits).starts_with(')') && SetHeaderCpu(cell.substr(0, digits), header)) {
    cell = Trim(cell.substr(digits + 1));
  }
}

bool SetGraphCell(std::string_view cell, TraceHeader& header) {
  TakeGraphCpu(cell, header);
  if (cell.empty()) return true;
  if (cell.ends_with(" us")) {
    // An event has no duration, so this is the time since the trace began.
    const std::optional<uint64_t> time_us = ParseDecimal(Trim(cell.substr(0, cell.size() - 3)));
    if (time_us && header.form.clock == Clock::kNone) {
      header.time_ns = *time_us * 1000;
      header.form.clock = Clock::kMicroseconds;
    }
    return true;
  }
  if (SetHeaderTime(cell, header)) return true;
  if (cell.find('-') == std::string_view::npos) {
    header.context = ContextOfFlags(cell);
    return LooksLikeFlags(cell);
  }
  SetHeaderTask(cell, kCommWidth, header);
  return header.form.tasks == Tasks::kDashed;
}

}  // namespace

std::optional<TraceHeader> ParseTimedHeader(std::string_view text) {
  DropTrailingGap(text);
  if (text.ends_with(')')) return ParseVerboseHeader(text);
  TraceHeader header;
  if (!SetHeaderTime(TakeLastWord(text), header)) return std::nullopt;
  SetHeaderColumns(text, header);
  return header;
}

TraceHeader ParseUntimedHeader(std::string_view text) {
  DropTrailingGap(text);
  TraceHeader header;
  SetHeaderColumns(text, header);
  return header;
}

std::optional<TraceHeader> ParseGraphHeader(std::string_view text) {
  TraceHeader header{.form = {.graph = true}};
  for (;;) {
    const size_t bar = text.find('|');
    if (!SetGraphCell(Trim(text.substr(0, bar)), header)) return std::nullopt;
    if (bar == std::string_view::npos) return header;
    text.remove_prefix(bar + 1);
  }
}

std::optional<GraphSwitch> ParseGraphSwitch(std::string_view line) {
  GraphSwitch tasks;
  TakeGraphCpu(line, tasks.from);
  const size_t arrow = tasks.from.form.has_cpu ? line.find(" => ") : std::string_view::npos;
  if (arrow == std::string_view::npos) return std::nullopt;
  tasks.to = tasks.from;
  SetHeaderTask(Trim(line.substr(0, arrow)), kCommWidth, tasks.from);
  SetHeaderTask(Trim(line.substr(arrow + 4)), kCommWidth, tasks.to);
  if (tasks.from.form.tasks != Tasks::kDashed || tasks.to.form.tasks != Tasks::kDashed) {
    return std::nullopt;
  }
  return tasks;
}

}  // namespace kmem
