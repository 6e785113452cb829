#include "kmem/cli/archive/recording_command.h"

#include <fmt/core.h>

#include <bit>

#include "kmem/cli/common/filter_options.h"
#include "kmem/format/text.h"
#include "kmem/io/clock.h"
#include "kmem/writer/live/memory_budget.h"

namespace kmem {

void RecordingCommand::DeclareScope(Options& options) {
  options.Flag("-a,--all", "The whole system, even with a command", recording_.system_wide);
  options.List("-p,--pid", "PID", "A running process, its threads and later children", pids_);
  options.Each("--cgroup", "PATH", "The tasks in this cgroup and below it, as they come and go",
               [this](const std::string& path) { recording_.cgroup = ParseCgroupPath(path); });
  options.Flag("--own-only", "Leave out other tasks' events, and so the frees that they do",
               recording_.own_only);
  options.Seconds("-d,--duration", "Stop after this long", recording_.duration_ns);
  options.Seconds("--grace", "Await frees this long after the tasks end (2; with -a, 0)",
                  grace_ns_);
}

void RecordingCommand::DeclareSample(Options& options) {
  options.Number("--sample", "N", "Keep about 1 in N addresses, and estimate the rest", sample_);
  options.Number("--sample-seed", "N", "Which of the samples to keep (a random one)", sample_seed_);
}

void RecordingCommand::SettleSample() {
  constexpr uint64_t kThinnest = 4096;  // The kernel takes no longer filter.
  if (sample_seed_ && !sample_) throw UsageError("--sample-seed needs --sample N");
  if (sample_ == 0 || sample_ > kThinnest) {
    throw UsageError(fmt::format("--sample: N must be from 1 to {}", kThinnest));
  }
  if (sample_.value_or(1) == 1) return;
  // The nearest power of two.
  const auto bits = static_cast<uint32_t>(std::bit_width(*sample_ * 4 / 3)) - 1;
  const uint64_t seed = sample_seed_.value_or(ClockNs(CLOCK_REALTIME) * 0x9e3779b97f4a7c15 >> 32);
  recording_.sampling = Sampling{bits, seed};
}

void RecordingCommand::DeclareKernelInterface(Options& options) {
  options.Group("Kernel interface");
  options.Size("-m,--buffer", "The kernel's buffer for each CPU (by default up to 8M)",
               recording_.buffer_bytes);
  options.Choice("--backend", {"bpf", "perf", "tracefs"},
                 "How to take events (the first that serves)", backend_);
  probe_option_.Declare(options);
}

void RecordingCommand::Warn(const std::vector<Notice>& notices) {
  for (const Notice& notice : notices) {
    // The figures of a shortage change from one moment to the next.
    const bool is_new =
        AddNotice(warned_, notice.kind == "low_memory" ? Notice{notice.kind} : notice);
    if (is_new) PrintDiagnostic("warning: " + notice.message);
  }
}

int RecordingCommand::Run(const std::vector<std::string>& operands) {
  SettleSample();
  Settle();
  for (const std::string& text : pids_) {
    const uint64_t pid = ParseDecimal(text).value_or(0);
    if (pid == 0 || pid > INT32_MAX) throw UsageError(fmt::format("-p {}: not a pid", text));
    recording_.pids.push_back(static_cast<int32_t>(pid));
  }
  if (backend_ == "bpf") recording_.backend = RecordOptions::BackendChoice::kBpf;
  if (backend_ == "perf") recording_.backend = RecordOptions::BackendChoice::kPerf;
  if (backend_ == "tracefs") recording_.backend = RecordOptions::BackendChoice::kTracefs;
  // A scan passes no verdict on what came in the last moment.
  const uint64_t least_grace_ns = recording_.scan ? 500 * kNsPerMs : 0;
  recording_.grace_ns = grace_ns_.value_or(
      recording_.system_wide || recording_.boot ? least_grace_ns : recording_.grace_ns);
  recording_.probes = probe_option_.allows_probes();
  recording_.command = operands;
  recording_.command_line = ProgramArguments();
  // Now, since the recorder may not live through its own start.
  if (const std::optional<Notice> shortage = MemoryBudget::Read().shortage()) Warn({*shortage});
  try {
    Recorder recorder(recording_);
    return Record(recorder);
  } catch (const CommandError& error) {
    PrintDiagnostic(error.what());
    return error.status();
  }
}

int RecordingCommand::failure_code() const {
  return recording_.command.empty() ? kExitFailed : kExitRecorderFailed;
}

}  // namespace kmem
