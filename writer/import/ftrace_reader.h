#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "kmem/writer/decode/trace_line.h"
#include "kmem/writer/import/ftrace_body.h"
#include "kmem/writer/import/ftrace_lines.h"

namespace kmem {

// A line as the tracer wrote it.
struct TextLine {
  std::string text;                // Trimmed, without its prefix.
  std::optional<TraceLine> entry;  // It points into `text`.
  std::string host;                // These four are from the prefix.
  std::optional<uint64_t> log_ns;
  bool logged = false;
  uint32_t quotes = 0;
  uint64_t number = 0;  // Of its first line in the file.
  bool ended = true;

  // Of its last line in the file, prefix and all.
  size_t width = 0;
  bool blank_before = false;
  bool blank_after = false;
};

// Takes off prefixes, parses entries, and joins what a mailer or a terminal has wrapped.
class FtraceReader {
 public:
  // `wrap_width` is where a terminal broke lines, even within a word; 0 if that is not known.
  // `file` must outlive the reader.
  explicit FtraceReader(const InputFile& file, size_t wrap_width = 0);

  // The next line that is not blank. It lasts until the next call; null at the end.
  TextLine* Next();

  // As the lines so far suggest it.
  size_t wrap_width() const { return wrap_width_ >= widest_entry_ ? wrap_width_ : 0; }
  uint64_t nuls() const { return lines_.nuls(); }

 private:
  bool Read(TextLine& line);
  bool Join(TextLine& line, const TextLine& next);
  std::optional<std::string_view> JointInHeader(const TextLine& line, const TextLine& next);
  std::optional<std::string_view> JointInBody(const TextLine& line, const TextLine& next);
  std::optional<std::string_view> JointAtEdge(const TextLine& line, const TextLine& next);
  bool SplitJoined(const TextLine& line, std::string_view joint, const TextLine& next);
  bool BreaksWithinWord(const TextLine& line, const TextLine& next);

  FtraceLines lines_;
  std::array<TextLine, 2> pair_;  // They take turns, so that an entry's text never moves.
  size_t ahead_ = 0;
  bool has_ahead_ = false;
  size_t wrap_width_;
  size_t widest_entry_ = 0;
  PrintedBody body_;
  std::string trial_;
};

}  // namespace kmem
