#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "kmem/analysis/census/incident.h"
#include "kmem/analysis/census/log_joiner.h"
#include "kmem/analysis/census/log_lines.h"
#include "kmem/analysis/census/log_reports.h"
#include "kmem/io/input_file.h"

namespace kmem {

// Finds the OOM kills and failed allocations in a kernel log. Its memory does not grow with the
// log.
//
//   bytes -> LogLineSplitter -> LogJoiner -> LogReports -> sheet and cause -> take
class KernelLogReader {
 public:
  // Gets each incident with its sheet and its cause, in the log's order.
  using Take = std::function<void(const Incident&)>;
  explicit KernelLogReader(Take take);
  KernelLogReader(const KernelLogReader&) = delete;
  KernelLogReader& operator=(const KernelLogReader&) = delete;

  // The pieces may end anywhere.
  void Feed(std::string_view bytes) { lines_.Feed(bytes); }
  void Feed(const InputFile& file);
  LogTally Finish();

 private:
  Take take_;
  LogReports reports_;
  LogJoiner joiner_;
  LogLineSplitter lines_;
};

// Whether `text` has the first or the last line of an incident's report. It only searches.
bool HasLogIncidents(std::string_view text);

}  // namespace kmem
