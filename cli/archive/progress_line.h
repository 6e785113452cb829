#pragma once

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <string>

#include "kmem/writer/live/scan/scan.h"

namespace kmem {

// A line that rewrites itself, on a terminal only.
class ProgressLine {
 public:
  explicit ProgressLine(bool wanted) : shown_(wanted && isatty(STDERR_FILENO) != 0) {}
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { Show(""); }

  // The cursor goes back to the start, so that the command's own output overwrites the line.
  void Show(const std::string& text) {
    if (!shown_ || text == text_ || tcgetpgrp(STDERR_FILENO) != getpgrp()) return;
    text_ = text;
    std::fputs(("\x1b[K" + text + "\r").c_str(), stderr);
  }

  void Show(const ScanProgress& progress) {
    Show(progress.pass == 0
             ? "scanning memory: waiting for it to settle; Ctrl-C stops"
             : fmt::format("scanning memory: pass {}, {}%; Ctrl-C stops", progress.pass,
                           static_cast<int>(100 * progress.share_done)));
  }

 private:
  bool shown_;
  std::string text_;
};

}  // namespace kmem
