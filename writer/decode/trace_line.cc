#include "kmem/writer/decode/trace_line.h"

#include <algorithm>

#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kLongestTraceHeader = 320;

bool NamesKmemEvent(std::string_view event) {
  return std::find(kKmemEventNames.begin(), kKmemEventNames.end(), event) !=
             kKmemEventNames.end() ||
         event.starts_with("mm_page_");
}

// All that follows the header.
void SetTraceEvent(std::string_view text, TraceLine& line) {
  std::string_view rest = text;
  std::string_view word = TakeWord(rest);
  if (word.starts_with("(+") && word.ends_with(')')) {
    text = rest;
    word = TakeWord(rest);
  }
  if (const std::optional<uint64_t> period = ParseDecimal(word)) {
    line.period = *period;
    word = TakeWord(rest);
  }
  if (!word.ends_with(':')) {
    line.body = Trim(text);
    return;
  }
  word.remove_suffix(1);
  if (const size_t colon = word.find(':'); colon != std::string_view::npos) {
    line.system = word.substr(0, colon);
    word.remove_prefix(colon + 1);
  }
  line.event = word;
  line.body = Trim(rest);
  const bool percpu = IsPercpuEventName(word);
  line.kmem = (line.system.empty() || line.system == (percpu ? "percpu" : "kmem")) &&
              (percpu || NamesKmemEvent(word));
}

// Many a log line has a number before a colon, so the header or the event must be unmistakable.
std::optional<TraceLine> ParseTimedLine(std::string_view head, std::string_view rest) {
  const std::optional<TraceHeader> header = ParseTimedHeader(head);
  if (!header) return std::nullopt;
  TraceLine line{*header};
  SetTraceEvent(rest, line);
  const bool has_task = header->form.tasks != TraceForm::Tasks::kNone;
  const bool perfs =
      header->form.decimals >= 6 && (!line.system.empty() || line.body.starts_with("PERF_RECORD_"));
  if (line.kmem || (has_task && (header->form.has_cpu || perfs))) return line;
  return std::nullopt;
}

std::optional<TraceLine> ParseGraphLine(std::string_view text) {
  const size_t open = text.substr(0, kLongestTraceHeader).find("/* ");
  if (open == std::string_view::npos) return std::nullopt;
  const std::optional<TraceHeader> header = ParseGraphHeader(text.substr(0, open));
  if (!header) return std::nullopt;
  text.remove_prefix(open + 2);
  if (text.ends_with("*/")) text.remove_suffix(2);
  TraceLine line{*header};
  SetTraceEvent(text, line);
  if (line.kmem || header->form != TraceForm{.graph = true}) return line;
  return std::nullopt;
}

}  // namespace

// The first word that ends in a colon and is a time or a kmem event's name divides the line.
std::optional<TraceLine> ParseTraceLine(std::string_view text) {
  const std::string_view start = text.substr(0, kLongestTraceHeader);
  for (size_t colon = start.find(':'); colon != start.npos; colon = start.find(':', colon + 1)) {
    const std::string_view head = text.substr(0, colon);
    const std::string_view rest = text.substr(colon + 1);
    if (!rest.empty() && rest.front() != ' ' && rest.front() != '\t') continue;
    if (std::optional<TraceLine> line = ParseTimedLine(head, rest)) return line;

    const size_t name = head.find_last_of(" \t") + 1;
    TraceLine line;
    SetTraceEvent(text.substr(name), line);
    if (!line.kmem) continue;
    const std::string_view before = Trim(head.substr(0, name));
    if (before.ends_with("/*")) break;
    // "kmalloc: allocation failed" in a log is no event.
    if (!line.body.empty() && line.body.find('=') == std::string_view::npos) return std::nullopt;
    line.header = line.system.empty() ? TraceHeader{.lead = before} : ParseUntimedHeader(before);
    return line;
  }
  return ParseGraphLine(text);
}

}  // namespace kmem
