#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/writer/import/ftrace_reader.h"
#include "kmem/writer/import/ftrace_remarks.h"

namespace kmem {

// Which of the traces in a file an entry belongs to. Two may be of different machines or boots, or
// hold the same events, so their allocations and frees must not meet.
struct TraceOrigin {
  std::string host;         // From syslog.
  std::string label;        // trace-cmd's name of the file or the instance, with its colon.
  uint64_t first_line = 0;  // Of a trace that does not go on from the one above it; else 0.

  bool operator==(const TraceOrigin&) const = default;
  std::string Describe() const;
};

class TraceOrigins {
 public:
  // Origins are numbered from 0 as they appear, but after `first`, if that is given.
  explicit TraceOrigins(const std::optional<TraceOrigin>& first = std::nullopt);

  void SeeTitle(const TraceTitle& title);
  // The number of the entry's origin. A label that was taken for part of the task's name is
  // removed.
  size_t Place(TextLine& line);

  const std::vector<TraceOrigin>& all() const { return all_; }
  // The line of the first entry that went on, under a title of its own, from the trace above it.
  std::optional<uint64_t> joined_at() const { return joined_at_; }
  // The first line, with no title above it, that is well before the last one of its CPU.
  std::optional<uint64_t> steps_back_at() const;

 private:
  void WatchForNewTrace(const TextLine& line);
  std::string_view LabelOf(TraceHeader& header) const;

  std::vector<TraceOrigin> all_;
  uint64_t first_line_ = 0;
  std::optional<uint64_t> joined_at_;

  bool titled_ = false;  // These two concern the lines since the last entry.
  bool other_kernel_ = false;
  std::optional<uint64_t> cpus_;
  std::optional<TraceForm> form_;  // These three are the last entry's.
  uint32_t quotes_ = 0;
  std::map<uint32_t, uint64_t> time_ns_;  // By CPU.

  std::string first_text_;  // These two are of the current trace.
  uint64_t latest_ns_ = 0;
  uint64_t entries_ = 0;
  uint64_t steps_back_ = 0;
  uint64_t first_step_back_ = 0;
};

}  // namespace kmem
