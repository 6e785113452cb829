#include "kmem/writer/import/ftrace_reader.h"

#include <algorithm>

#include "kmem/format/line_prefix.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kLongestJoinedLine = 4096;
constexpr size_t kNarrowestTerminal = 40;

// How far an entry gets before its line ends.
enum class EntryStage { kNone, kHeader, kEvent };

EntryStage StageOfEntry(const std::optional<TraceLine>& entry) {
  if (!entry) return EntryStage::kNone;
  const TraceForm& form = entry->header.form;
  // The end of a header may pass for one with fewer columns.
  const bool named =
      form.tasks >= TraceForm::Tasks::kSpaced && (form.has_cpu || !entry->system.empty());
  const bool numbered = form.has_cpu && (form.graph || form.tasks == TraceForm::Tasks::kIds);
  if (!named && !numbered) return EntryStage::kNone;
  const bool stack = entry->body.starts_with('<') && entry->body.ends_with('>');
  return !entry->event.empty() || stack ? EntryStage::kEvent : EntryStage::kHeader;
}

bool StartsWithCodeAddress(std::string_view text) {
  const std::string_view word = TakeWord(text);
  return word.size() >= 6 && ParseHex(word);
}

bool EndsWithBinary(std::string_view text) {
  return text.ends_with(')') && (text.find("([") != text.npos || text.find("(/") != text.npos);
}

bool IsFrameLine(std::string_view text) {
  return text.starts_with("=>") || (EndsWithBinary(text) && StartsWithCodeAddress(text));
}

// Whether `rest` is what a frame's line lacks.
bool EndsFrame(std::string_view start, std::string_view rest) {
  if (!start.starts_with("=>")) {
    return StartsWithCodeAddress(start) && !IsFrameLine(start) && EndsWithBinary(rest);
  }
  const bool bracketed = rest.starts_with('[') || rest.starts_with('(') || rest.starts_with('<');
  return start == "=>" || (bracketed && rest.find(' ') == std::string_view::npos);
}

void ParseTextLine(TextLine& line) {
  line.entry = line.text.starts_with("=>") ? std::nullopt : ParseTraceLine(line.text);
  if (!line.entry) return;
  TraceHeader& header = line.entry->header;
  if (line.text.front() == '#' && !header.comm.starts_with('#')) {
    line.entry.reset();
  } else if (header.form == TraceForm{} && line.log_ns) {
    // With tp_printk, events go straight to the log, and its time is theirs.
    header.time_ns = *line.log_ns;
    header.form.clock = TraceForm::Clock::kMicroseconds;
  }
}

// Whether a word that is no field belongs after `previous`.
bool IsDetailOf(std::string_view previous, std::string_view word, const TraceLine& entry) {
  if (word == "*/") return entry.header.form.graph;
  if (word.starts_with('[')) return previous.starts_with("call_site=") || entry.body.empty();
  if (previous == "[FAILED" || previous == "TO") return true;
  return word.starts_with('(') && word.ends_with(')') && word.size() > 2 &&
         (entry.body.empty() || word[1] == '-' || (word[1] >= '0' && word[1] <= '9') ||
          previous.ends_with('='));
}

}  // namespace

FtraceReader::FtraceReader(const InputFile& file, size_t wrap_width)
    : lines_(file), wrap_width_(wrap_width) {
  has_ahead_ = Read(pair_[ahead_]);
}

TextLine* FtraceReader::Next() {
  if (!has_ahead_) return nullptr;
  TextLine& line = pair_[ahead_];
  ahead_ ^= 1;
  do {
    has_ahead_ = Read(pair_[ahead_]);
  } while (has_ahead_ && Join(line, pair_[ahead_]));
  return &line;
}

bool FtraceReader::Read(TextLine& line) {
  line.host.clear();
  while (const std::optional<std::string_view> raw = lines_.Next()) {
    const PrefixedLine split = SplitLinePrefix(*raw);
    // A prefix that was wrapped onto a line of its own still counts.
    if (!split.host.empty()) line.host = split.host;
    if (split.text.empty()) continue;
    line.text = split.text;
    line.log_ns = split.log_ns;
    line.logged = split.logged;
    line.quotes = split.quotes;
    line.number = lines_.number();
    line.ended = lines_.ended();
    line.width = raw->size();
    line.blank_before = raw->front() == ' ';
    line.blank_after = raw->back() == ' ';
    ParseTextLine(line);
    if (line.entry) widest_entry_ = std::max(widest_entry_, line.width);
    return true;
  }
  return false;
}

bool FtraceReader::Join(TextLine& line, const TextLine& next) {
  const bool has_event = line.entry && !line.entry->event.empty();
  // Loggers put their prefix before whole lines.
  if ((next.entry && has_event) || next.logged || StageOfEntry(next.entry) != EntryStage::kNone ||
      IsFrameLine(next.text) || line.text.size() + next.text.size() > kLongestJoinedLine) {
    return false;
  }
  std::optional<std::string_view> joint =
      has_event ? JointInBody(line, next) : JointInHeader(line, next);
  if (!joint) joint = JointAtEdge(line, next);
  if (!joint && !line.entry && EndsFrame(line.text, next.text)) joint = " ";
  if (!joint) return false;
  line.text.append(*joint).append(next.text);
  line.ended = next.ended;
  line.width = next.width;
  line.blank_after = next.blank_after;
  ParseTextLine(line);
  return true;
}

// A line that fills the terminal most likely goes on.
std::optional<std::string_view> FtraceReader::JointAtEdge(const TextLine& line,
                                                          const TextLine& next) {
  if (line.width != wrap_width_ || next.entry || next.text.starts_with('#')) return std::nullopt;
  const std::string_view joint = line.blank_after || next.blank_before ? " " : "";
  const bool goes_on = next.width == wrap_width_ && next.text.find('=') != std::string::npos;
  if (line.entry && line.entry->kmem && !goes_on && body_.Split(*line.entry) &&
      !SplitJoined(line, joint, next)) {
    return std::nullopt;
  }
  return joint;
}

bool FtraceReader::SplitJoined(const TextLine& line, std::string_view joint, const TextLine& next) {
  trial_.assign(line.text).append(joint).append(next.text);
  const std::optional<TraceLine> entry = ParseTraceLine(trial_);
  return entry && body_.Split(*entry);
}

// The two must get further than the first does alone.
std::optional<std::string_view> FtraceReader::JointInHeader(const TextLine& line,
                                                            const TextLine& next) {
  const EntryStage stage = StageOfEntry(line.entry);
  if (stage == EntryStage::kEvent || next.text.find_first_of(":>*") == std::string::npos ||
      line.text.front() == '#') {
    return std::nullopt;
  }
  const bool within_word = !line.blank_after && !next.blank_before;
  const bool broken = within_word && line.width == wrap_width_;
  for (const std::string_view joint : {broken ? "" : " ", broken ? " " : ""}) {
    trial_.assign(line.text).append(joint).append(next.text);
    const std::optional<TraceLine> entry = ParseTraceLine(trial_);
    if (!entry || StageOfEntry(entry) <= stage || entry->header.lead.size() >= line.text.size()) {
      continue;
    }
    if (!joint.empty() || broken) return joint;
    if (!within_word || !entry->kmem) continue;
    if (wrap_width_ == 0 && line.width >= kNarrowestTerminal) wrap_width_ = line.width;
    return joint;
  }
  return std::nullopt;
}

std::optional<std::string_view> FtraceReader::JointInBody(const TextLine& line,
                                                          const TextLine& next) {
  const TraceLine& entry = *line.entry;
  const std::string_view previous = std::string_view(line.text).substr(line.text.rfind(' ') + 1);
  std::string_view rest = next.text;
  const std::string_view word = TakeWord(rest);
  const size_t equals = word.find('=');
  if (!entry.kmem) {
    if (entry.event == "kernel_stack" && next.text.ends_with('>')) return " ";
    // Other events name some fields as kmem's do, but none has these.
    const bool kmems = next.text.find("bytes_") != std::string::npos ||
                       next.text.find("call_site=") != std::string::npos;
    if (equals == std::string_view::npos || kmems || line.width == wrap_width_) return std::nullopt;
    return " ";
  }
  if (previous == "*/") return std::nullopt;

  const bool whole = body_.Split(entry);
  const bool between_words = previous.find('=') != std::string_view::npos ||
                             previous.find_first_of(":)]", previous.size() - 1) != word.npos;
  if (equals == std::string_view::npos) {
    if (IsDetailOf(previous, word, entry)) return " ";
  } else if (between_words) {
    const std::string_view name = word.substr(0, equals);
    if (body_.Find(name) == nullptr && (IsKmemFieldName(name) || !whole)) return " ";
    return std::nullopt;
  }
  if (wrap_width_ == 0 && BreaksWithinWord(line, next)) wrap_width_ = line.width;
  return std::nullopt;
}

// A terminal is to blame if no entry is wider, and the rest of the word mends this one.
bool FtraceReader::BreaksWithinWord(const TextLine& line, const TextLine& next) {
  if (line.width < std::max(widest_entry_, kNarrowestTerminal) || line.blank_after ||
      next.blank_before) {
    return false;
  }
  const bool whole = body_.Split(*line.entry);
  const size_t fields = body_.fields().size();
  const bool mended = SplitJoined(line, "", next);
  return (mended && !whole) ||
         (body_.fields().size() > fields && (mended || next.width == line.width));
}

}  // namespace kmem
