#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kmem/format/error.h"
#include "kmem/format/sink.h"
#include "kmem/writer/live/kernel/page_layout_probe.h"
#include "kmem/writer/live/scan/scan.h"

namespace kmem {

struct RecordOptions {
  enum class Stacks {
    kNone,
    kDefault,  // On page allocations and faults.
    kAll,      // On everything but frees.
  };
  enum class BackendChoice { kAutomatic, kBpf, kPerf, kTracefs };

  // With none of these six, the events of every allocator are taken.
  bool slab = false;
  bool page = false;
  bool vmalloc = false;
  bool percpu = false;
  bool faults = false;
  std::vector<std::string> events;  // "SYSTEM:EVENT", with `*` and `?`.
  bool probes = true;               // Kernel functions may be probed, for what fires no tracepoint.
  std::string filter;
  Stacks stacks = Stacks::kDefault;

  bool system_wide = false;  // Implied when there is neither a command nor a pid.
  std::vector<int32_t> pids;
  std::vector<std::string> command;
  std::vector<uint32_t> cpus;  // Empty for all that are online.
  bool own_only = false;

  std::optional<uint64_t> duration_ns;
  uint64_t grace_ns = 2'000'000'000;
  std::optional<uint64_t> buffer_bytes;  // For each CPU.
  BackendChoice backend = BackendChoice::kAutomatic;
  bool boot = false;  // Without a duration or a command, it stops when that much is drained.
  bool outlives_oom = false;  // The OOM killer spares this process, if there is room for it now.
  PageLayoutWay page_layout_way = PageLayoutWay::kAuto;

  uint64_t tick_ns = 1'000'000'000;       // No event waits longer than this to reach the sink.
  bool command_output_to_stderr = false;  // For when standard output carries the capture.
  std::vector<std::string> command_line;  // The recorder's own, for the facts.

  std::optional<Sampling> sampling;
  std::optional<std::string> cgroup;  // As the scope. A command then only sets the duration.
  bool scan = false;                  // It needs RecordHooks::outstanding.
  std::string scan_layouts;           // As scan/scan.h has it.
};

// What has reached the sink so far.
struct RecordProgress {
  uint64_t elapsed_ns = 0;
  uint64_t events = 0;        // Within the scope.
  uint64_t other_events = 0;  // Other tasks'.
  uint64_t lost_events = 0;
  bool lost_is_exact = true;  // False after a loss of unknown size.
  bool in_grace = false;      // The tasks in scope have ended.
};

struct RecordResult {
  RecordProgress progress;
  // As a shell gives it: 128 plus the signal, or 126 or 127 if the command could not be run.
  // Empty without a command, or if the recorder ended it because the duration was over.
  std::optional<int> command_status;
  std::optional<std::string> command_error;     // Why it could not be run.
  std::optional<int32_t> command_left_running;  // Its pid, if it outlived SIGTERM.
  std::optional<ScanSummary> scan;
};

// For a sink that needs more than the events. Any may be empty.
struct RecordHooks {
  // Called on the draining thread as soon as a task in scope maps a file. It must be quick.
  std::function<void(const Mapping&)> mapped;
  // Does a few milliseconds of work when no events wait, and returns whether more is left.
  std::function<bool()> work;
  // Asked between batches. If so, the recorder sends the closing snapshot and facts, calls
  // next_segment, and sends the description again, followed by the records that it returned.
  std::function<bool()> segment_is_full;
  std::function<std::vector<HistoryRecord>()> next_segment;
  // With those two: the kernel has logged an OOM kill or a failed allocation.
  std::function<void()> incident;

  // For a scan, which a stop that is requested meanwhile ends.
  OutstandingSource outstanding;
  std::function<void(const ScanProgress&)> scanning;
};

// The command is missing or may not be run.
class CommandError : public Error {
 public:
  CommandError(const std::string& message, int status) : Error(message), status_(status) {}
  int status() const { return status_; }  // 127 or 126, as a shell gives it.

 private:
  int status_;
};

// Records the running kernel into a sink. A thread of its own empties the kernel's buffers, so the
// sink may be slow for a while.
class Recorder {
 public:
  using Tick = std::function<void(const RecordProgress&)>;

  // Claims what it needs of the kernel, and starts neither the events nor the command. Throws
  // UsageError, CommandError or Error, with the remedy. Make it before any thread, since it forks.
  explicit Recorder(RecordOptions options);
  ~Recorder();

  // Sends the description, starts the command, and records until the command or the processes
  // end, the duration is over or a stop is requested. `sink` and `tick` are called on this thread
  // alone: `tick` once before the command starts, and then every tick_ns, when the events up to
  // then have been sent. What either throws ends the recording. It does not call Sink::Finish.
  RecordResult Run(Sink& sink, const Tick& tick, const RecordHooks& hooks = {});

  // What the capture says so far. It grows during Run, so ask on that thread.
  const std::vector<Notice>& notices() const;

  // Safe in a signal handler and from any thread. A command that still runs is sent
  // `signal_number` unless that is 0, and SIGTERM if it has not ended soon after.
  void RequestStop(int signal_number = 0) noexcept;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kmem
