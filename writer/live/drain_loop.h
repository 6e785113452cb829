#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "kmem/io/unique_fd.h"
#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/child_command.h"
#include "kmem/writer/live/intake.h"
#include "kmem/writer/live/kernel/proc_scan.h"

namespace kmem {

// A request that a signal handler may make, and that poll can wait for.
class StopRequest {
 public:
  StopRequest();

  void Make(int signal_number) noexcept;
  bool made() const { return count_ != 0; }
  uint32_t count() const { return count_; }
  int signal_number() const { return signal_number_; }
  int fd() const { return wake_exit_.get(); }

 private:
  UniqueFd wake_entry_;
  UniqueFd wake_exit_;
  std::atomic<int> signal_number_ = 0;
  std::atomic<uint32_t> count_ = 0;
};

// What ends a recording, apart from a StopRequest.
struct DrainLimits {
  ChildCommand* command = nullptr;
  std::vector<ProcessWatch> processes;  // Without a command, the end of the last of these.
  uint64_t grace_ns = 0;                // How long to go on after either.
  std::optional<uint64_t> duration_ns;
  uint64_t tick_ns = 0;
  std::function<void()> before_stop;  // May be empty.
};

struct DrainOutcome {
  uint64_t start_ns = 0;
  uint64_t stop_ns = 0;  // Just before DrainLimits::before_stop.
  uint64_t end_ns = 0;
  std::optional<uint64_t> grace_start_ns;
};

// The whole life of the draining thread: starts the backend and the command, empties the kernel's
// buffers into `intake` until the end, and stops the backend.
DrainOutcome RunDrainLoop(Backend& backend, Intake& intake, const DrainLimits& limits,
                          const StopRequest& stop);

}  // namespace kmem
