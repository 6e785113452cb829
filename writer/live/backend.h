#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/error.h"
#include "kmem/format/facts.h"
#include "kmem/format/history_record.h"
#include "kmem/format/probe_event.h"
#include "kmem/format/schema.h"
#include "kmem/writer/collector.h"

namespace kmem {

// A tracepoint that this kernel has, and how to take it.
struct PlannedEvent {
  std::string system;  // "kmem"
  std::string name;    // "kmalloc"
  std::string filter;  // For the kernel, and known to fit this event's fields. Empty for none.
  bool stack = false;
  bool tracks_lifetimes = false;  // It allocates or frees, so other tasks' events matter too.
  std::string sample_filter;      // For the kernel too: it keeps RecordingPlan::sampling.

  std::string KernelFilter() const {
    if (filter.empty() || sample_filter.empty()) return filter + sample_filter;
    return "(" + filter + ") && (" + sample_filter + ")";
  }
};

inline Error SampleRefusal(const std::string& event) {
  return Error("--sample: the kernel refuses the filter for " + event +
               "; it takes Linux 4.1, so record without it");
}

// Calls that fire no tracepoint. probes/probe_points.h says where to find them.
struct PlannedProbe {
  ProbeEvent event;
  bool stack = false;
};

// What a backend is asked to take.
struct RecordingPlan {
  std::vector<PlannedEvent> events;
  // Wishes: a backend has a schema for each that it follows, and a blind spot for any other that
  // this kernel has. All of them allocate or free, so other tasks' matter too.
  std::vector<PlannedProbe> probes;
  bool faults = false;        // Page faults, with addresses and data mappings. Perf only.
  bool fault_stacks = false;  // Their stacks too.
  std::vector<uint32_t> online_cpus;
  std::vector<uint32_t> cpus;  // Those to record on: online, sorted and never empty.
  bool all_cpus = false;       // And any that comes online later.

  // The processes in scope, with their threads and later children; empty for the whole system.
  // The recorder sorts events into scope, so a backend may always give more than these tasks'.
  std::vector<int32_t> pids;
  bool from_exec = false;    // `pids` is one child, which will exec only after Start.
  bool other_tasks = false;  // Every task's events are needed, whatever `pids` says.

  std::optional<uint64_t> buffer_bytes;  // For each CPU. Empty for the backend's own choice.
  uint64_t trace_file_bytes = 0;  // What the kernel needs for the files of our trace instances.
  bool few_events = false;        // Small buffers do for them, whatever `buffer_bytes` says.
  bool mappings = false;          // They are needed for another backend's stacks.
  bool boot = false;              // Take what has gathered since boot. Tracefs only.
  std::optional<Sampling> sampling;

  bool Records(uint32_t cpu) const {
    return all_cpus || std::binary_search(cpus.begin(), cpus.end(), cpu);
  }
  bool has_stacks() const {
    const auto has_stack = [](const auto& planned) { return planned.stack; };
    return fault_stacks || std::any_of(events.begin(), events.end(), has_stack) ||
           std::any_of(probes.begin(), probes.end(), has_stack);
  }
  bool needs_mappings() const { return mappings || faults || has_stacks(); }
};

// A process has moved into a cgroup, or with no pid, a cgroup has been removed.
struct CgroupChange {
  uint64_t time_ns = 0;
  uint64_t hierarchy = 0;
  std::string_view path;
  int32_t pid = 0;
  std::string_view comm;
};

// Where a backend sends what it drains: in time order, with tasks as this process numbers them.
class EventReceiver {
 public:
  virtual ~EventReceiver() = default;

  // `schema` is one of Backend::schemas. The scope is judged by `event.task.pid`.
  virtual Collector::Likeness OnEvent(const Schema& schema, const NewEvent& event) = 0;

  // The same for an event like an earlier one, for which OnEvent returned `likeness`. False if
  // that is of no use any more, and the event must go to OnEvent.
  virtual bool OnEventLike(const Schema& schema, const Collector::Likeness& likeness,
                           uint64_t time_ns, uint32_t cpu, const Task& task, uint64_t address) = 0;

  // Forks, names, exits, mappings and losses since Start. The scope follows each TaskFork, and a
  // command enters it at its first TaskName with `exec`. A Gap says that such records were lost,
  // and makes the recorder read /proc again. It reads /proc at the start, and modules, by itself.
  virtual void OnRecord(HistoryRecord record) = 0;

  // A module is about to run. Without this call it is noticed within 100 ms, if it stays so long.
  virtual void OnModuleLoad(uint64_t /*time_ns*/, std::string_view /*name*/) {}
  virtual void OnCgroupChange(const CgroupChange& /*change*/) {}

  // What the user and the capture should hear now. It may be repeated.
  virtual void OnNotice(const Notice& notice) = 0;
  // The backend had to open its events anew. It may have missed task records meanwhile, and may
  // have other descriptors.
  virtual void OnReopened() = 0;
};

// One way of getting events out of the kernel. Its constructor claims all that it needs and throws
// Error, with the remedy, if it cannot; its destructor leaves no tracing on. Calls come from one
// thread at a time, and that thread does nothing slow, so a backend needs no backlog of its own.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;   // Recording::source: "bpf", "perf" or "tracefs".
  virtual std::string clock() const = 0;  // Recording::clock: "monotonic" where it is offered.
  virtual uint64_t Now() const = 0;  // On that clock, as nearly as can be told. From any thread.
  // Ids are the backend's to choose. Names are "system:name", as planned.
  virtual const std::vector<Schema>& schemas() const = 0;
  // What reports should say of this recording. It is asked before Start and after the last Drain.
  virtual std::vector<Notice> notices() const = 0;
  // What it cannot see of the plan's probes, and what it has missed. Asked when notices are.
  virtual std::vector<BlindSpot> blind_spots() const { return {}; }
  // Whether the kernel follows the plan's tasks by itself, and gives others' events only as such.
  virtual bool kernel_keeps_scope() const { return false; }
  // The events that another tracer's BPF program may be hiding from this backend.
  virtual std::vector<std::string> muted_events() const { return {}; }

  // Starts the task records ahead of the events, if the backend can. The recorder then reads /proc
  // between the two, which keeps its own allocations out of the recording.
  virtual bool StartRecords() { return false; }
  virtual void Start() = 0;

  // Descriptors that poll as readable when a Drain is due. Drain is also called every 100 ms.
  virtual std::vector<int> descriptors() const = 0;
  // How long the next Drain may wait, if that is less.
  virtual uint64_t patience_ns() const { return UINT64_MAX; }

  // Hands over what the kernel holds, without waiting, up to about `until_ns`: a recent Now.
  // Later events stay for the next call, since another CPU may yet bring earlier ones.
  virtual void Drain(uint64_t until_ns, EventReceiver& receiver) = 0;

  // Stops the events and hands over all the rest, with any loss that is still unreported.
  virtual void Stop(EventReceiver& receiver) = 0;
};

}  // namespace kmem
