#include "kmem/analysis/census/log_joiner.h"

#include "kmem/analysis/census/log_scanner.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kMostPieces = 48;
constexpr size_t kLongestJoin = 4096;

// These lines take several printks, and a piece may get a prefix of its own.
bool IsNextPiece(LogMessageKind kind, std::string_view so_far, std::string_view piece) {
  const auto starts_with_one_of = [piece](std::string_view first) {
    return piece.find_first_of(first) == 0;
  };
  switch (kind) {
    case LogMessageKind::kFreeBlocks:
      return !TextHas(so_far, "=") && starts_with_one_of("0123456789(=");
    case LogMessageKind::kReserve:
      return ParseDecimal(Trim(piece)).has_value();
    case LogMessageKind::kCgroupPath:
      return starts_with_one_of("/") || piece.starts_with("killed as");
    case LogMessageKind::kCgroupStats:
      return starts_with_one_of("/:") || (TextHas(piece, ":") && Trim(piece).ends_with("KB"));
    case LogMessageKind::kConstraint:
      return starts_with_one_of(",/");
    default:
      return false;
  }
}

// Whatever stands before their key words could be their start.
bool HasFreeStart(LogMessageKind kind) {
  return kind == LogMessageKind::kKilled || kind == LogMessageKind::kOomHeader ||
         kind == LogMessageKind::kFailureHeader || kind == LogMessageKind::kFrame ||
         kind == LogMessageKind::kAllowedNodes;
}

// Such a line would read well with a stray blank in a name or a path.
bool HasFewBlanks(LogMessageKind kind) {
  return kind == LogMessageKind::kOomHeader || kind == LogMessageKind::kFailureHeader ||
         kind == LogMessageKind::kConstraint;
}

// Nothing in such a line shows that its last figure has all its digits.
bool EndsInDigits(const LogMessage& message) {
  return message.kind == LogMessageKind::kPageFigures || message.kind == LogMessageKind::kReserve ||
         message.kind == LogMessageKind::kCgroupFigures;
}

void KeepLogText(std::string& kept, std::string_view text) {
  if (!(kept.empty() && text.empty()) && kept != text) kept = text;
}

}  // namespace

bool LogJoiner::Continues(const LogLine& line, LogMessageKind kind) {
  if (pieces_.empty() || pieces_.size() == kMostPieces || spaced_.size() > kLongestJoin) {
    return false;
  }
  // "Node 0", and what it has on the next line.
  const bool only_node = kind_ == LogMessageKind::kFreeBlocks && !TextHas(spaced_, ":");
  if (line.prefix.present) {
    if (kind_ == LogMessageKind::kOther || line.prefix.host != place_.host ||
        line.prefix.caller != place_.caller) {
      return false;
    }
    if (only_node) return line.text.find_first_of("DHMN") == 0 && !line.text.starts_with("Node");
    return kind == LogMessageKind::kOther && IsNextPiece(kind_, spaced_, line.text);
  }
  if (kind == LogMessageKind::kOther) return has_prefix_ || kind_ != LogMessageKind::kOther;
  if (only_node || (kind == LogMessageKind::kAllowedNodes && HasFewBlanks(kind_))) return true;
  // A piece may look like a line of its own. It is one unless the line before needs it.
  if (!has_prefix_ || (line.indented && !spaced_.empty())) return false;
  if (spaced_.empty()) return true;
  if (kind_ != LogMessageKind::kOther) return !ReadsWhole(pieces_.size(), false);
  const LogMessageKind joined = KindOfLogMessage(spaced_ + " " + std::string(line.text));
  return joined != LogMessageKind::kOther && (joined != kind || HasFreeStart(kind));
}

void LogJoiner::Add(const LogLine& line) {
  const LogMessageKind kind = KindOfLogMessage(line.text);
  if (Continues(line, kind)) {
    if (pieces_.size() == 1) glued_ = spaced_;
    // A terminal pads its rows. These lines do not read with a blank missing, so none is needed.
    if (kind_ == LogMessageKind::kNode || kind_ == LogMessageKind::kZone) {
      glued_.resize(glued_.find_last_not_of(' ') + 1);
      pieces_.back().glued_end = glued_.size();
    }
    if (!spaced_.empty() && !spaced_.ends_with(' ')) spaced_ += ' ';
    spaced_ += line.text;
    glued_ += line.text;
    pieces_.push_back({spaced_.size(), glued_.size()});
    may_be_cut_ = line.is_last;
    // No message takes longer to show its kind.
    constexpr size_t kLongestStart = 256;
    if ((kind_ == LogMessageKind::kOther || kind_ == LogMessageKind::kFreeBlocks) &&
        spaced_.size() - line.text.size() < kLongestStart) {
      kind_ = KindOfLogMessage(spaced_);
    }
    return;
  }
  Flush();
  place_.line = line.number;
  place_.time_ns = line.prefix.time_ns;
  KeepLogText(place_.date, line.prefix.date);
  if (line.prefix.present) {
    KeepLogText(place_.host, line.prefix.host);
    KeepLogText(place_.caller, line.prefix.caller);
  }
  kind_ = kind;
  has_prefix_ = line.prefix.present;
  may_be_cut_ = line.is_last;
  width_ = line.width;
  spaced_.clear();
  spaced_ += line.text;
  pieces_.push_back({spaced_.size(), spaced_.size()});
}

bool LogJoiner::FollowsHeading() const {
  return place_.host == heading_place_.host && place_.caller == heading_place_.caller;
}

bool LogJoiner::ReadsWhole(size_t pieces, bool glued) {
  const Piece& last = pieces_[pieces - 1];
  const std::string_view text = glued ? std::string_view(glued_).substr(0, last.glued_end)
                                      : std::string_view(spaced_).substr(0, last.spaced_end);
  const LogMessageKind kind = pieces_.size() == 1 ? kind_ : KindOfLogMessage(text);
  ReadLogMessage(kind, text,
                 kind == LogMessageKind::kTaskRow && FollowsHeading() ? task_columns_ : 0,
                 message_);
  return message_.whole && message_.kind != LogMessageKind::kOther;
}

// Leaves the result in `message_`, and returns the number of pieces that it took.
size_t LogJoiner::ReadLongestJoin() {
  const size_t all = pieces_.size();
  // Prose, or the lines of some program.
  if (kind_ == LogMessageKind::kOther && all > 2) {
    ReadLogMessage(kind_, spaced_, 0, message_);
    return all;
  }
  const bool at_margin = width_ == terminal_width_;
  // Whatever follows a row would pass for more of its name.
  if (all == 1 || (kind_ == LogMessageKind::kTaskRow && !at_margin)) {
    if (ReadsWhole(1, false) || all == 1) return 1;
  }
  for (size_t pieces = all; pieces > 1; --pieces) {
    const bool glued = at_margin || (HasFewBlanks(kind_) && !TextHas(spaced_, "vmalloc"));
    if (ReadsWhole(pieces, glued)) return pieces;
    if (ReadsWhole(pieces, !glued)) {
      if (!glued) terminal_width_ = width_;
      return pieces;
    }
  }
  if (ReadsWhole(1, false) || kind_ == LogMessageKind::kOther) return 1;
  ReadsWhole(all, false);
  return all;
}

void LogJoiner::Flush() {
  if (pieces_.empty()) return;
  const size_t taken = ReadLongestJoin();
  if (may_be_cut_ && taken == pieces_.size() && EndsInDigits(message_)) {
    message_.whole = false;
    message_.figures.Clear();
  }
  if (message_.kind == LogMessageKind::kTaskHeading) {
    task_columns_ = static_cast<size_t>(message_.number);
    heading_place_ = place_;
  }
  if (message_.kind == LogMessageKind::kOomHeader && FollowsHeading()) task_columns_ = 0;
  take_(message_, place_);
  for (size_t piece = taken; piece < pieces_.size(); ++piece) {
    const size_t start = pieces_[piece - 1].spaced_end;
    const auto text = std::string_view(spaced_).substr(start, pieces_[piece].spaced_end - start);
    ReadLogMessage(LogMessageKind::kOther, Trim(text), 0, message_);
    take_(message_, place_);
  }
  pieces_.clear();
}

}  // namespace kmem
