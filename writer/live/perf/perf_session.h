#pragma once

#include <linux/perf_event.h>

#include <cstdint>
#include <optional>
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
  enum class Kind { kTracepoint, kFaults, kTaskRecords, kModuleLoads };

  Kind kind;
  std::string name;
  perf_event_attr attr;
  PerfRecordParser parser;
  std::string filter;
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
};

struct OpenPerfEvent {
  UniqueFd fd;
  uint64_t id;
  const PerfSource* source;
  size_t buffer;  // Index of PerfSession::buffers.
};

// Everything that a plan needs open in the kernel, and all of it disabled.
class PerfSession {
 public:
  PerfSession(const Tracefs& tracefs, const RecordingPlan& plan, bool monotonic,
              const EnumLookup& enums);

  const std::vector<PerfSource>& sources() const { return sources_; }
  const std::vector<OpenPerfEvent>& events() const { return events_; }
  std::vector<PerfBuffer>& buffers() { return buffers_; }
  const std::vector<PerfBuffer>& buffers() const { return buffers_; }

  void EnableRecords() const { Enable(false); }
  void EnableEvents() const { Enable(true); }
  void DisableAll() const;

 private:
  void AddSources(const Tracefs& tracefs, const RecordingPlan& plan, const EnumLookup& enums);
  void MapBuffers(const RecordingPlan& plan);
  bool TryMapBuffers(const RecordingPlan& plan, uint32_t event_bytes);
  bool TryOpenForThreads(const RecordingPlan& plan);
  bool OpenFor(int32_t tid);
  void Attach(UniqueFd event, const PerfSource& source, size_t buffer);
  void Enable(bool events) const;

  bool monotonic_;
  bool enabled_by_exec_ = false;
  std::vector<PerfSource> sources_;
  std::vector<PerfBuffer> buffers_;
  std::vector<OpenPerfEvent> events_;
};

}  // namespace kmem
