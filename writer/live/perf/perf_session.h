#pragma once

#include <linux/perf_event.h>

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kmem/writer/decode/sample_memo.h"
#include "kmem/writer/decode/tracepoint_format.h"
#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/kernel/tracefs.h"
#include "kmem/writer/live/perf/perf_event.h"

namespace kmem {

// One kind of sample or record, opened on many CPUs and perhaps threads.
struct PerfSource {
  enum class Kind {
    kTracepoint,
    kFaults,
    kTaskRecords,
    kModuleLoads,
    kCgroupChanges,
    kWatch,  // Always enabled and for any task. It tells of BPF programs, and dies with its CPU.
  };

  Kind kind;
  std::string name;
  perf_event_attr attr;
  PerfRecordParser parser;
  std::string filter;
  std::string own_filter;  // The part that the user gave.
  std::optional<TracepointFormat> format;
  std::optional<SampleMemo::Kind> memo_kind;  // With `format`.
  Schema schema;

  bool gives_events() const { return kind == Kind::kTracepoint || kind == Kind::kFaults; }
};

// A CPU's buffer. Task records have buffers of their own: a flood of events then cannot push them
// out, they can wake the reader at once, and every loss in an event buffer is a loss of events.
struct PerfBuffer {
  PerfRing ring;
  uint32_t cpu;
  bool holds_events;
  uint64_t closed_hits = 0;  // Of the events that wrote here before they were reopened.
};

struct OpenPerfEvent {
  UniqueFd fd;
  uint64_t id;
  const PerfSource* source;
  size_t buffer;  // Index of PerfSession::buffers.
  bool any_task;
};

// Everything that a plan needs open in the kernel, and all of it disabled.
class PerfSession {
 public:
  PerfSession(const Tracefs& tracefs, const RecordingPlan& plan, bool monotonic,
              const EnumLookup& enums);

  const std::vector<PerfSource>& sources() const { return sources_; }
  const std::vector<OpenPerfEvent>& events() const { return events_; }
  // They are only ever added to.
  std::deque<PerfBuffer>& buffers() { return buffers_; }
  const std::deque<PerfBuffer>& buffers() const { return buffers_; }

  void EnableRecords();
  void EnableEvents();
  void DisableAll() const;

  // The tracepoints that have a BPF program now.
  std::vector<std::string> MutedEvents() const;

  bool HasBuffers(uint32_t cpu) const;
  // Whether the events of `cpu` belong to the tasks. Those outlive its going offline.
  bool FollowsTasksOn(uint32_t cpu) const;
  // Those of `cpus` that have been offline since their events were opened. With `hurry` it
  // does not wait to be sure, and may name others too.
  std::vector<uint32_t> DeadCpus(const std::set<uint32_t>& cpus, bool hurry) const;
  // For a dead or new CPU: opens its events, and enables those that are on elsewhere. False if the
  // CPU is not ready, or the kernel refuses.
  bool Reopen(uint32_t cpu);

 private:
  void AddSources(const Tracefs& tracefs, const EnumLookup& enums);
  void MapBuffers();
  bool TryMapBuffers();
  bool TryMapBuffer(uint32_t cpu, bool holds_events, uint32_t event_bytes);
  bool TryMapMissingBuffers(uint32_t cpu);
  bool TryOpenForThreads();
  bool BelongsToTasks(const PerfSource& source) const;
  bool OpenFor(int32_t tid, std::optional<uint32_t> only_cpu = {});
  bool TryOpenWatch(size_t buffer);
  void Attach(UniqueFd event, const PerfSource& source, size_t buffer, bool any_task);
  void Enable(bool events, size_t first) const;

  const RecordingPlan plan_;
  bool monotonic_;
  bool watches_cpus_ = true;
  bool follows_tasks_ = false;
  bool records_enabled_ = false;
  bool events_enabled_ = false;
  uint32_t event_bytes_ = 0;
  std::vector<PerfSource> sources_;  // The last is the watch.
  std::deque<PerfBuffer> buffers_;
  std::vector<OpenPerfEvent> events_;
};

}  // namespace kmem
