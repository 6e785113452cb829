#include "kmem/cli/archive/recording_command.h"

#include <fmt/core.h>

#include "kmem/format/text.h"
#include "kmem/writer/live/memory_budget.h"

namespace kmem {

void RecordingCommand::DeclareScope(Options& options) {
  options.Flag("-a,--all", "The whole system, even with a command", recording_.system_wide);
  options.List("-p,--pid", "PID", "A running process, its threads and later children", pids_);
  options.Flag("--own-only", "Leave out other tasks' events, and so the frees that they do",
               recording_.own_only);
  options.Seconds("-d,--duration", "Stop after this long", recording_.duration_ns);
  options.Seconds("--grace", "Await frees this long after the tasks end (2; with -a, 0)",
                  grace_ns_);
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
  Settle();
  for (const std::string& text : pids_) {
    const uint64_t pid = ParseDecimal(text).value_or(0);
    if (pid == 0 || pid > INT32_MAX) throw UsageError(fmt::format("-p {}: not a pid", text));
    recording_.pids.push_back(static_cast<int32_t>(pid));
  }
  if (backend_ == "bpf") recording_.backend = RecordOptions::BackendChoice::kBpf;
  if (backend_ == "perf") recording_.backend = RecordOptions::BackendChoice::kPerf;
  if (backend_ == "tracefs") recording_.backend = RecordOptions::BackendChoice::kTracefs;
  recording_.grace_ns =
      grace_ns_.value_or(recording_.system_wide || recording_.boot ? 0 : recording_.grace_ns);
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
