#include "kmem/writer/import/ftrace_reader.h"

#include <algorithm>

#include "kmem/format/line_prefix.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kLongestJoinedLine = 4096;
constexpr size_t kNarrowestTerminal = 40;

bool HasTaskColumn(const std::optional<TraceLine>& entry) {
  return entry && entry->header.form.tasks != TraceForm::Tasks::kNone;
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
  if ((next.entry && has_event) || next.log_ns || !next.host.empty() ||
      line.text.size() + next.text.size() > kLongestJoinedLine) {
    return false;
  }
  std::optional<std::string_view> joint =
      has_event ? JointInBody(line, next) : JointInHeader(line, next);
  const bool broken = line.width == wrap_width_ && !next.entry && !next.text.starts_with("=>") &&
                      (line.entry || line.text.starts_with("=>"));
  if (!joint && broken) joint = line.blank_after || next.blank_before ? " " : "";
  if (!joint) return false;
  line.text.append(*joint).append(next.text);
  line.ended = next.ended;
  line.width = next.width;
  line.blank_after = next.blank_after;
  ParseTextLine(line);
  return true;
}

// The two must make an entry that neither is alone.
std::optional<std::string_view> FtraceReader::JointInHeader(const TextLine& line,
                                                            const TextLine& next) {
  if (HasTaskColumn(next.entry) || (next.entry && next.entry->header.form.graph) ||
      next.text.find(':') == std::string::npos || line.text.front() == '#' ||
      (line.entry && line.entry->body.find(' ') != std::string_view::npos)) {
    return std::nullopt;
  }
  const bool within_word = !line.blank_after && !next.blank_before;
  const bool broken = within_word && line.width == wrap_width_;
  for (const std::string_view joint : {broken ? "" : " ", broken ? " " : ""}) {
    if (joint.empty() && !within_word) continue;
    trial_.assign(line.text).append(joint).append(next.text);
    const std::optional<TraceLine> entry = ParseTraceLine(trial_);
    if (!entry || entry->event.empty() || !(entry->kmem || (line.entry && next.text.size() > 1)) ||
        !(HasTaskColumn(entry) || entry->header.form.graph)) {
      continue;
    }
    // What starts only in `next` takes nothing from `line`.
    const TraceHeader& header = entry->header;
    if (header.lead.size() >= line.text.size() ||
        (!entry->kmem && !joint.empty() && !line.entry->body.empty())) {
      continue;
    }
    if (joint.empty() && wrap_width_ == 0 && line.width >= kNarrowestTerminal) {
      wrap_width_ = line.width;
    }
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
    // Other events name some fields as kmem's do, but only the per-CPU ones have these.
    const bool kmems =
        !entry.event.starts_with("percpu_") && (next.text.find("bytes_") != std::string::npos ||
                                                next.text.find("call_site=") != std::string::npos);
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
  if (line.width < std::max(widest_entry_, kNarrowestTerminal) || next.text.starts_with("=>") ||
      line.blank_after || next.blank_before) {
    return false;
  }
  const bool whole = body_.Split(*line.entry);
  const size_t fields = body_.fields().size();
  trial_.assign(line.entry->body).append(next.text);
  if (line.entry->header.form.graph && trial_.ends_with("*/")) trial_.resize(trial_.size() - 2);
  const bool mended = body_.Split(line.entry->event, trial_, !line.entry->system.empty());
  return (mended && !whole) ||
         (body_.fields().size() > fields && (mended || next.width == line.width));
}

}  // namespace kmem
