#include "kmem/writer/decode/ftrace_line.h"

#include "kmem/format/limits.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// "COMM-TID" or "COMM-TID (  PID)". A comm may hold anything, so it is read from the right.
bool ParseFtraceTask(std::string_view text, FtraceLine& line) {
  text = Trim(text);
  if (text.ends_with(')')) {
    const size_t open = text.rfind('(');
    if (open == std::string_view::npos) return false;
    const auto pid = ParseDecimal(Trim(text.substr(open + 1, text.size() - open - 2)));
    if (pid && *pid <= INT32_MAX) line.task.pid = static_cast<int32_t>(*pid);
    text = Trim(text.substr(0, open));
  }
  const size_t dash = text.rfind('-');
  if (dash == std::string_view::npos) return false;
  const std::optional<uint64_t> tid = ParseDecimal(text.substr(dash + 1));
  if (!tid || *tid > INT32_MAX) return false;
  line.task.tid = static_cast<int32_t>(*tid);
  line.comm = text.substr(0, dash);
  if (line.comm == "<...>") line.comm = {};
  return true;
}

uint32_t ContextOfFlagLetters(std::string_view flags) {
  const char letter = flags.size() > 2 ? flags[2] : '.';
  if (letter == 'z' || letter == 'Z') return 3;
  if (letter == 'h' || letter == 'H') return 2;
  return letter == 's' ? 1 : 0;
}

// All that follows the CPU.
bool ParseFtraceEvent(std::string_view text, FtraceLine& line) {
  std::string_view word = TakeWord(text);
  if (!word.ends_with(':')) {
    line.context = ContextOfFlagLetters(word);
    word = TakeWord(text);
    if (!word.ends_with(':')) return false;
  }
  word.remove_suffix(1);
  line.counts_ticks = word.find('.') == std::string_view::npos;
  const auto time_ns = line.counts_ticks ? ParseDecimal(word) : ParseSeconds(word);
  if (!time_ns) return false;
  line.time_ns = *time_ns;

  line.body = Trim(text);
  word = TakeWord(text);
  if (word.ends_with(':')) {
    line.event = word.substr(0, word.size() - 1);
    line.body = Trim(text);
  }
  return true;
}

}  // namespace

std::optional<FtraceLine> ParseFtraceLine(std::string_view line) {
  constexpr size_t kLongestTaskColumn = 128;
  for (size_t open = line.find('['); open < kLongestTaskColumn; open = line.find('[', open + 1)) {
    const size_t close = line.find(']', open);
    if (close == std::string_view::npos) break;
    const std::optional<uint64_t> cpu = ParseDecimal(line.substr(open + 1, close - open - 1));
    FtraceLine parsed;
    if (cpu && *cpu < limits::kCpus && ParseFtraceTask(line.substr(0, open), parsed) &&
        ParseFtraceEvent(line.substr(close + 1), parsed)) {
      parsed.cpu = static_cast<uint32_t>(*cpu);
      return parsed;
    }
  }
  return std::nullopt;
}

std::optional<std::string_view> FindFtraceValue(std::string_view body, std::string_view name) {
  for (std::string_view word = TakeWord(body); !word.empty(); word = TakeWord(body)) {
    if (word.size() > name.size() && word.starts_with(name) && word[name.size()] == '=') {
      return word.substr(name.size() + 1);
    }
  }
  return std::nullopt;
}

std::optional<uint64_t> ParsePrintedPointer(std::string_view text) {
  if (text == "(nil)" || text == "(null)") return 0;
  return ParseHex(text);
}

}  // namespace kmem
