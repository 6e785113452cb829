#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/census/log_lines.h"
#include "kmem/analysis/census/log_message.h"

namespace kmem {

// Where a message stands. A line with no prefix has the host and the caller of the one before.
struct LogPlace {
  uint64_t line = 0;
  std::optional<uint64_t> time_ns;
  std::string date;
  std::string host;
  std::string caller;
};

// Makes messages of lines. A mailer wraps a line at a blank and a terminal anywhere, and some
// kernels give each piece of a line its own prefix. So it holds a line until the next one shows
// whether it goes on, and takes the longest join that reads as a whole message.
class LogJoiner {
 public:
  using Take = std::function<void(const LogMessage&, const LogPlace&)>;
  explicit LogJoiner(Take take) : take_(std::move(take)) {}

  void Add(const LogLine& line);
  void Flush();

 private:
  struct Piece {
    size_t spaced_end = 0;
    size_t glued_end = 0;
  };

  bool Continues(const LogLine& line, LogMessageKind kind);
  bool ReadsWhole(size_t pieces, bool glued);
  size_t ReadLongestJoin();
  bool FollowsHeading() const;

  Take take_;
  LogPlace place_;
  LogMessageKind kind_ = LogMessageKind::kOther;
  bool has_prefix_ = false;
  bool may_be_cut_ = false;
  size_t width_ = 0;
  std::string spaced_;  // The pieces with a blank between them,
  std::string glued_;   // and with none. This one is filled when the second piece comes.
  std::vector<Piece> pieces_;

  size_t terminal_width_ = 0;  // Of a line that was wrapped within a word.
  // Of the last task table, whose heading is at that place.
  size_t task_columns_ = 0;
  LogPlace heading_place_;
  LogMessage message_;
};

}  // namespace kmem
