#include "kmem/writer/live/ftrace/trace_buffers.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "kmem/format/text.h"
#include "kmem/io/file.h"
#include "kmem/writer/live/ftrace/trace_tasks.h"
#include "kmem/writer/live/kernel/proc_scan.h"
#include "kmem/writer/live/memory_budget.h"

namespace kmem {
namespace {

// The item in brackets of "local [global] counter".
std::string SelectedTraceClock(const Tracefs& files) {
  const std::string clocks = files.Read("trace_clock");
  const size_t open = clocks.find('[');
  if (open == std::string::npos) return "local";
  return clocks.substr(open + 1, clocks.find(']') - open - 1);
}

void SizeTraceBuffer(const TraceBuffer& buffer) {
  const std::string kilobytes = std::to_string(std::max<uint64_t>(buffer.bytes_per_cpu >> 10, 1));
  for (const uint32_t cpu : buffer.cpus) {
    if (buffer.files.TryWrite(fmt::format("per_cpu/cpu{}/buffer_size_kb", cpu), kilobytes)) {
      continue;
    }
    const int error_number = errno;
    throw SystemError(
        fmt::format("a trace buffer of {} for CPU {}", FormatSize(buffer.bytes_per_cpu), cpu),
        error_number, "ask for a smaller one with -m");
  }
}

// The kernel then follows forks by itself. Without event-fork (Linux 4.7) it would lose children,
// so every task is traced and the recorder picks.
bool LimitToProcesses(const Tracefs& files, const std::vector<int32_t>& pids) {
  if (!files.TryWrite("trace_options", "event-fork")) return false;
  std::string list;
  for (const int32_t pid : pids) {
    for (const int32_t tid : ListThreads(pid)) list += fmt::format("{} ", tid);
  }
  files.Write("set_event_pid", list);
  return !list.empty();  // An empty list lets every task pass.
}

TraceBuffer MakePrivateBuffer(const Tracefs& tracefs, const RecordingPlan& plan, bool stacks) {
  auto instance = std::make_unique<TraceInstance>(tracefs);
  const Tracefs files = instance->files();
  files.Write("buffer_size_kb", "1");     // It starts with over a megabyte for each CPU.
  files.TryWrite("trace_clock", "mono");  // From Linux 3.17.
  // A full buffer then counts each event that it turns away. An overwritten page may not say how
  // many it held, and counts stacks as events.
  files.Write("trace_options", "nooverwrite");
  files.TryWrite("trace_options", stacks ? "stacktrace" : "nostacktrace");
  files.TryWrite("trace_options", stacks ? "userstacktrace" : "nouserstacktrace");
  const bool limited =
      !plan.pids.empty() && !plan.other_tasks && LimitToProcesses(files, plan.pids);
  return {files, std::move(instance), {}, {}, plan.online_cpus, 0, limited};
}

void EnablePlannedEvent(TraceBuffer& buffer, const PlannedEvent& planned) {
  const std::string event = planned.system + ":" + planned.name;
  const std::string filter = planned.KernelFilter();
  if (!filter.empty() && !buffer.files.TryWrite(EventPath(event, "filter"), filter)) {
    if (planned.filter.empty()) throw SampleRefusal(event);
    throw UsageError(
        fmt::format("the kernel refuses the filter `{}` for {}; see the fields in {}/{}",
                    planned.filter, event, buffer.files.name(), EventPath(event, "format")));
  }
  buffer.files.Write(EventPath(event, "enable"), "1");
  buffer.events.push_back(event);
}

void EnableTaskEvents(TraceBuffer& buffer) {
  for (size_t i = 0; i < TraceTasks::kEvents.size(); ++i) {
    const std::string_view event = TraceTasks::kEvents[i];
    if (i >= TraceTasks::kNeededEvents && !buffer.files.HasEvent(event)) continue;
    buffer.files.Write(EventPath(event, "enable"), "1");
    buffer.task_events.emplace_back(event);
  }
}

// A task event that the user asks for may have a filter, so it cannot be the one that we follow.
bool NeedsSecondBuffer(const PlannedEvent& event) {
  return event.stack || std::find(TraceTasks::kEvents.begin(), TraceTasks::kEvents.end(),
                                  event.system + ":" + event.name) != TraceTasks::kEvents.end();
}

void RequireInitialPidNamespace() {
  if (!InNestedPidNamespace()) return;
  throw Error(
      "trace buffers number tasks as the host does, not as this container does; record on the "
      "host, or with --backend perf");
}

void NoteBootClock(TraceBuffers& boot) {
  if (boot.clock == "counter" || boot.clock == "uptime" ||
      boot.clock.find('-') != std::string::npos) {
    throw Error(
        fmt::format("the trace clock `{}` does not count nanoseconds; boot with trace_clock=local",
                    boot.clock));
  }
  const std::string command_line = TryReadFile("/proc/cmdline").value_or("");
  if (boot.clock != "local" && command_line.find("trace_clock=") == std::string::npos) {
    boot.notices.push_back(
        {"boot_events_discarded",
         "the trace clock was changed after boot began, which discards all earlier events "
         "uncounted; boot with trace_clock=local"});
  }
}

}  // namespace

TraceBuffers MakePrivateBuffers(const Tracefs& tracefs, const RecordingPlan& plan) {
  RequireInitialPidNamespace();
  const uint64_t bytes = TraceBufferBytes(plan, MemoryBudget::Read());
  TraceBuffers made;
  made.buffers.push_back(MakePrivateBuffer(tracefs, plan, false));
  if (std::any_of(plan.events.begin(), plan.events.end(), NeedsSecondBuffer)) {
    const bool stacks = plan.has_stacks();
    made.buffers.push_back(MakePrivateBuffer(tracefs, plan, stacks));
    if (stacks && !made.buffers.back().files.HasEvent("ftrace:kernel_stack")) {
      made.notices.push_back(
          {"no_stacks", "this kernel records no stacks; build it with CONFIG_STACKTRACE=y"});
    }
  }
  for (TraceBuffer& buffer : made.buffers) {
    buffer.bytes_per_cpu = bytes / made.buffers.size();
    SizeTraceBuffer(buffer);
  }
  EnableTaskEvents(made.buffers.front());
  for (const PlannedEvent& event : plan.events) {
    EnablePlannedEvent(NeedsSecondBuffer(event) ? made.buffers.back() : made.buffers.front(),
                       event);
  }
  made.clock = SelectedTraceClock(made.buffers.front().files);
  return made;
}

TraceBuffers AdoptBootBuffer(const Tracefs& tracefs, const RecordingPlan& plan) {
  RequireInitialPidNamespace();
  if (std::any_of(plan.events.begin(), plan.events.end(),
                  [](const PlannedEvent& event) { return !event.filter.empty(); })) {
    throw UsageError("--filter cannot apply to what --boot finds already recorded; leave it out");
  }
  TraceBuffer buffer{tracefs, nullptr, {}, {}, plan.online_cpus, 0};
  const std::string enabled = tracefs.Read("set_event");
  LineReader lines(enabled);
  while (const auto event = lines.Next()) {
    if (tracefs.HasEvent(*event)) buffer.events.emplace_back(*event);
  }
  if (buffer.events.empty()) {
    throw Error(
        "--boot: no event has been enabled since boot; boot with `trace_event=kmem:* "
        "trace_buf_size=16M trace_clock=local`");
  }
  const std::string size = tracefs.Read("per_cpu/cpu0/buffer_size_kb");
  std::string_view words = size;
  buffer.bytes_per_cpu = ParseDecimal(TakeWord(words)).value_or(0) << 10;

  TraceBuffers boot;
  boot.buffers.push_back(std::move(buffer));
  boot.clock = SelectedTraceClock(tracefs);
  NoteBootClock(boot);
  return boot;
}

}  // namespace kmem
