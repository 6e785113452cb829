#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "kmem/format/bytes.h"
#include "kmem/writer/import/importers.h"
#include "kmem/writer/import/perf_events.h"
#include "kmem/writer/import/tracing_data.h"

namespace kmem {

// All that a perf.data says about its records. A file has it in its header and in the feature
// sections at its end; a pipe has it in records of their own. Facts go straight to the job.
class PerfDescription {
 public:
  PerfDescription(const ImportJob& job, ByteOrder order) : job_(job), order_(order) {}

  // What is damaged in these is noted and left out.
  void ReadFeature(uint64_t feature, uint64_t offset, uint64_t size);
  void ReadTracingData(uint64_t offset, uint64_t size);

  // These throw Error for what is too short.
  void AddBuildId(std::string_view record);
  void AddIdIndex(std::string_view index);
  void AddEventType(std::string_view entry);  // Before 3.11: a config and its name.

  ByteOrder order() const { return order_; }
  PerfEventTable& events() { return events_; }
  TracingData& tracing_data() { return tracing_data_; }
  // Empty if the file lists none for `path`.
  std::string BuildIdOf(const std::string& path) const;

 private:
  bool ReadTargetFeature(uint64_t feature, ByteCursor& cursor);
  void ReadBuildIds(std::string_view records);
  void ReadEventNames(ByteCursor& cursor);

  const ImportJob& job_;
  ByteOrder order_;
  PerfEventTable events_;
  TracingData tracing_data_;
  std::map<std::string, std::string> build_ids_;
};

}  // namespace kmem
