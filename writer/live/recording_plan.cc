#include "kmem/writer/live/recording_plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <functional>

#include "kmem/format/text.h"
#include "kmem/writer/live/event_selection.h"
#include "kmem/writer/live/ftrace/tracefs_backend.h"
#include "kmem/writer/live/kernel/btf.h"
#include "kmem/writer/live/kernel/proc_scan.h"
#include "kmem/writer/live/memory_budget.h"
#include "kmem/writer/live/perf/perf_backend.h"
#include "kmem/writer/live/perf/perf_probe.h"
#include "kmem/writer/live/perf/perf_watch.h"
#include "kmem/writer/live/probes/probing_backend.h"
#include "kmem/writer/live/switching_backend.h"

namespace kmem {
namespace {

using BackendChoice = RecordOptions::BackendChoice;

void RefuseContradictions(const RecordOptions& options) {
  const auto refuse = [](bool wrong, const char* message) {
    if (wrong) throw UsageError(message);
  };
  refuse(options.system_wide && !options.pids.empty(), "-a and -p exclude each other; drop one");
  refuse(options.boot && (!options.pids.empty() || options.own_only),
         "--boot takes the whole system; drop -p and --own-only");
  refuse(options.own_only &&
             (options.system_wide || (options.pids.empty() && options.command.empty())),
         "--own-only needs a command or -p, and no -a");
  refuse(options.boot && options.backend == BackendChoice::kPerf,
         "--boot reads a buffer of tracefs; drop --backend perf");
  refuse(options.boot && options.backend == BackendChoice::kBpf,
         "--boot reads a buffer of tracefs; drop --backend bpf");
  refuse(options.faults && (options.boot || options.backend == BackendChoice::kTracefs),
         "--faults needs perf events; drop --boot and --backend tracefs");
  refuse(options.vmalloc && options.boot,
         "--boot takes what the kernel was told to; drop --vmalloc");
  refuse(options.page_layout_way == PageLayoutWay::kKprobe && !options.probes,
         "--page-layout-way kprobe needs probes; drop --no-probes, and unset KMEM_NO_PROBES");
  refuse(options.boot && (options.sampling || options.cgroup),
         "--boot takes what the kernel was told to; drop --sample and --cgroup");
  refuse(options.cgroup && (options.system_wide || !options.pids.empty() || options.own_only),
         "--cgroup is a scope of its own; drop -a, -p and --own-only");
  refuse(options.buffer_bytes == 0, "-m: the size must be above 0");
}

std::vector<int32_t> ProcessesOfTasks(std::vector<int32_t> tasks) {
  if (!tasks.empty() && !ProcShowsOurPids()) {
    throw Error("-p: /proc does not show this pid namespace; mount it with `mount -t proc`");
  }
  for (int32_t& task : tasks) {
    const std::optional<int32_t> process = ProcessOfThread(task);
    if (!process) throw Error(fmt::format("-p {}: no such process", task));
    task = *process;
  }
  std::sort(tasks.begin(), tasks.end());
  tasks.erase(std::unique(tasks.begin(), tasks.end()), tasks.end());
  return tasks;
}

// Before eventfs, an instance pins a dentry and an inode for each file of each event.
uint64_t TraceInstanceBytes(const Tracefs& tracefs) {
  constexpr uint64_t kBytesPerEvent = uint64_t{7} * 104 * sizeof(void*);
  const std::string events = tracefs.TryRead("available_events").value_or("");
  return kBytesPerEvent * static_cast<uint64_t>(std::count(events.begin(), events.end(), '\n'));
}

// Null, with `failure` set, if this kernel does not offer it. A wrong request is passed on.
std::unique_ptr<Backend> TryBackend(const std::function<std::unique_ptr<Backend>()>& make,
                                    std::exception_ptr& failure) {
  try {
    return make();
  } catch (const UsageError&) {
    throw;
  } catch (const BufferRefusal&) {
    throw;
  } catch (const Error&) {
    if (!failure) failure = std::current_exception();
    return nullptr;
  }
}

std::vector<Notice> DrawbacksOfPerf(const Backend& perf, const Tracefs& tracefs,
                                    const RecordingPlan& plan) {
  std::vector<Notice> drawbacks;
  for (const std::string& event : perf.muted_events()) drawbacks.push_back(MutedEventNotice(event));
  if (plan.has_stacks() && PerfKernelStacksWork(tracefs) == false) {
    drawbacks.push_back(
        {"short_stacks",
         "this kernel's perf events give few or no kernel frames, so callers may be "
         "unknown; --backend tracefs, without --faults, gives whole stacks"});
  }
  return drawbacks;
}

}  // namespace

RecordOptions SettleOptions(RecordOptions options) {
  RefuseContradictions(options);
  options.pids = ProcessesOfTasks(std::move(options.pids));
  options.system_wide |=
      options.boot || (options.pids.empty() && options.command.empty() && !options.cgroup);
  if (options.boot) {
    options.backend = BackendChoice::kTracefs;
    if (options.command.empty() && !options.duration_ns) options.duration_ns = 0;
  }
  if (options.faults && options.backend != BackendChoice::kBpf) {
    options.backend = BackendChoice::kPerf;
  }
  return options;
}

RecordingPlan MakeRecordingPlan(const Tracefs& tracefs, const RecordOptions& options,
                                std::optional<int32_t> command, std::vector<uint32_t> online_cpus) {
  RecordingPlan plan;
  plan.events = SelectEvents(tracefs, options);
  if (options.probes && !options.boot) plan.probes = SelectProbes(options);
  plan.faults = options.faults;
  plan.fault_stacks = options.faults && options.stacks != RecordOptions::Stacks::kNone;
  plan.buffer_bytes = options.buffer_bytes;
  plan.boot = options.boot;
  plan.sampling = options.sampling;
  if (!plan.boot) plan.trace_file_bytes = (plan.has_stacks() ? 2 : 1) * TraceInstanceBytes(tracefs);

  plan.online_cpus = std::move(online_cpus);
  plan.cpus = options.cpus.empty() ? plan.online_cpus : options.cpus;
  for (const uint32_t cpu : plan.cpus) {
    if (!std::binary_search(plan.online_cpus.begin(), plan.online_cpus.end(), cpu)) {
      throw UsageError(fmt::format("-C: CPU {} is not online; choose among {}", cpu,
                                   FormatCpuList(plan.online_cpus)));
    }
  }

  plan.all_cpus = plan.cpus == plan.online_cpus;

  if (options.system_wide) return plan;
  if (!options.cgroup) {
    plan.pids = options.pids;
    if (command) plan.pids.push_back(*command);
    plan.from_exec = options.pids.empty();
  }
  const auto tracks = [](const PlannedEvent& event) { return event.tracks_lifetimes; };
  plan.other_tasks =
      !options.own_only &&
      (!plan.probes.empty() || std::any_of(plan.events.begin(), plan.events.end(), tracks));
  return plan;
}

namespace {

std::unique_ptr<Backend> ChoosePerfOrTracefs(const Tracefs& tracefs, const RecordingPlan& plan,
                                             const EnumLookup& enums, BackendChoice choice,
                                             std::vector<Notice>& notices) {
  if (choice == BackendChoice::kTracefs) return MakeTracefsBackend(tracefs, plan, enums);
  const bool may_switch = choice == BackendChoice::kAutomatic;

  std::vector<Notice> drawbacks;
  std::exception_ptr failure;
  std::unique_ptr<Backend> backend = TryBackend(
      [&] {
        std::unique_ptr<Backend> perf = MakePerfBackend(tracefs, plan, enums);
        drawbacks = DrawbacksOfPerf(*perf, tracefs, plan);
        return perf;
      },
      failure);
  if (may_switch && backend && drawbacks.empty()) {
    return MakeSwitchingBackend(std::move(backend), tracefs, plan, enums);
  }
  if (may_switch) {
    const bool perf_works = backend != nullptr;
    backend.reset();  // The target may not have room for the buffers of both.
    backend = TryBackend([&] { return MakeTracefsBackend(tracefs, plan, enums); }, failure);
    if (backend) return backend;
    if (perf_works) backend = MakePerfBackend(tracefs, plan, enums);
  }
  if (!backend) std::rethrow_exception(failure);
  notices.insert(notices.end(), drawbacks.begin(), drawbacks.end());
  return backend;
}

}  // namespace

std::unique_ptr<Backend> ChooseBackend(const Tracefs& tracefs, const RecordingPlan& plan,
                                       BackendChoice choice, const KernelLearner& learn,
                                       std::vector<Notice>& notices) {
  const EnumLookup enums = RunningKernelEnums();
  if (choice == BackendChoice::kBpf) return MakeBpfBackend(tracefs, plan, enums, learn);
  if (choice == BackendChoice::kAutomatic && BpfSuits(plan)) {
    try {
      return MakeBpfBackend(tracefs, plan, enums, learn);
    } catch (const Error&) {
      // The others need less, and name their own remedies. `doctor` tells what this one lacks.
    }
  }
  return AddKprobes(tracefs, plan, enums, [&](const RecordingPlan& with_kprobes) {
    return ChoosePerfOrTracefs(tracefs, with_kprobes, enums, choice, notices);
  });
}

std::vector<BlindSpot> BlindSpotsOfRecording(const RecordOptions& options, const Backend& backend) {
  std::vector<BlindSpot> spots = backend.blind_spots();
  if (!options.probes || options.boot) {
    const char* reason = options.boot
                             ? "nothing probes them during the boot; record without --boot"
                             : "probes were off; record without --no-probes and KMEM_NO_PROBES";
    for (const PlannedProbe& probe : SelectProbes(options)) {
      spots.push_back({std::string(InfoOf(probe.event).name()), reason});
    }
  }
  const auto is_range = [](const Schema& schema) { return schema.name == kRangeTaken; };
  if (std::any_of(backend.schemas().begin(), backend.schemas().end(), is_range)) {
    std::erase_if(spots, [](const BlindSpot& spot) {
      return !spot.missed && (spot.name == InfoOf(ProbeEvent::kVmalloc).name() ||
                              spot.name == InfoOf(ProbeEvent::kVfree).name());
    });
  }
  return spots;
}

}  // namespace kmem
