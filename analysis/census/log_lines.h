#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "kmem/analysis/census/log_prefix.h"

namespace kmem {

// One line as the kernel printed it, or as much of it as a mailer left on one line. The views last
// only for the call that gets it.
struct LogLine {
  LogPrefix prefix;
  std::string_view text;  // With the blanks that follow it.
  uint64_t number = 0;    // Of the file's line.
  size_t width = 0;       // Of the file's line.
  bool indented = false;  // More than the last line with a prefix.
  bool is_last = false;   // The file ends with no newline, so this may be cut.
};

// Cuts a log's bytes into lines, and undoes what loggers and terminals did to them.
class LogLineSplitter {
 public:
  using Take = std::function<void(const LogLine&)>;
  explicit LogLineSplitter(Take take) : take_(std::move(take)) {}

  // The pieces may end anywhere.
  void Feed(std::string_view bytes);
  void Finish();

 private:
  void Hold(std::string_view bytes);
  void AddFileLine(std::string_view raw, bool is_last);
  bool AddQuotedPrintable(std::string_view raw);
  void AddCleanLine(std::string_view text, LogLine& line);
  std::string_view Clean(std::string_view raw);

  Take take_;
  std::string partial_;
  std::string clean_;
  bool is_plain_ = false;  // The line is known to need no cleaning.
  bool quoted_printable_ = false;
  std::string decoded_;
  uint64_t number_ = 1;
  size_t indent_ = 0;
};

}  // namespace kmem
