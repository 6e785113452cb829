#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kmem/io/unique_fd.h"

namespace kmem {

// A command that is forked at once and runs only when released. It inherits nothing that the
// recorder sets up in between: no descriptor, signal handler, priority or OOM score.
class ChildCommand {
 public:
  // Throws CommandError if there is no such program, or it may not be run.
  ChildCommand(const std::vector<std::string>& arguments, bool output_to_stderr);
  ChildCommand(const ChildCommand&) = delete;
  ChildCommand& operator=(const ChildCommand&) = delete;
  ~ChildCommand();

  int32_t pid() const { return pid_; }

  // Lets it exec, and does not wait for that.
  void Release();

  // As a shell gives it; empty while the command runs.
  std::optional<int> Status();
  // Why exec failed. Ask when there is a Status.
  std::optional<std::string> ExecError() const;

  // Sends `signal_number` unless it is 0, and SIGTERM if that is not enough. A command that
  // survives both for some seconds is left running.
  void End(int signal_number);

 private:
  bool WaitFor(int milliseconds);

  std::string program_;
  int32_t pid_ = 0;
  UniqueFd gate_;       // A byte here releases the child.
  UniqueFd gate_exit_;  // Kept open, so that a dead child brings no SIGPIPE.
  UniqueFd errors_;     // Gives an errno if exec fails.
  bool released_ = false;
  bool asked_to_end_ = false;
  std::optional<int> status_;
};

}  // namespace kmem
