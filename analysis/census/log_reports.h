#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/census/incident.h"
#include "kmem/analysis/census/log_joiner.h"

namespace kmem {

// What a log had besides its incidents' figures.
struct LogTally {
  uint64_t unread_lines = 0;
  uint64_t first_unread_line = 0;
  uint64_t incomplete = 0;   // Incidents whose report lacks its start or its end.
  uint64_t interleaved = 0;  // Incidents whose lines may be mixed with another's.
  uint64_t suppressed = 0;   // Reports that the kernel did not print.
  uint64_t rows_left_out = 0;
  uint64_t stray_dumps = 0;  // Mem-Info of no incident.
  bool is_kernels = false;   // Something shows that this is a kernel's log.
};

// Gathers messages into reports. Several may be open at once, since nothing keeps two CPUs from
// printing theirs together. A message goes to the newest report that still lacks it.
class LogReports {
 public:
  // Gets the incidents in the log's order, as they were printed.
  using Take = std::function<void(Incident&)>;
  explicit LogReports(Take take) : take_(std::move(take)) {}

  void Add(const LogMessage& message, const LogPlace& place);
  void Finish();

  const LogTally& tally() const { return tally_; }

 private:
  // How far the kernel has come in a report.
  enum class Part : uint8_t { kHeader, kStack, kMemory, kTotals, kTables, kChoice, kEnd };

  struct Open {
    Incident incident;
    std::string caller;
    Part part = Part::kHeader;
    bool has_header = false;
    bool is_incident = false;
    bool interleaved = false;
    bool kills_group = false;
    bool stack_ended = false;
    uint64_t last_line = 0;
    std::optional<uint64_t> last_time_ns;
    std::vector<uint64_t> virtual_pages;  // For each task.
    std::vector<std::optional<int32_t>> nodes;
    uint64_t first_unread_line = 0;
    uint64_t unread_lines = 0;
  };

  static bool Wants(const Open& report, const LogMessage& message);
  static bool IsNear(const Open& report, const LogPlace& place);
  Open* Find(const LogMessage& message, const LogPlace& place);
  Open& Start(const LogPlace& place);
  void Apply(Open& report, const LogMessage& message);
  void ApplyHeader(Open& report, const LogMessage& message);
  void ApplyMemory(Open& report, const LogMessage& message);
  void ApplyOutcome(Open& report, const LogMessage& message);
  void FollowBoot(const LogMessage& message, const LogPlace& place);
  void CloseOldest();

  Take take_;
  std::deque<Open> open_;
  LogTally tally_;

  // What an incident may leave out, from earlier lines of the same boot.
  struct Boot {
    std::string host;
    std::string release;
    std::optional<uint64_t> page_size;
    uint64_t time_ns = 0;
  } boot_;
};

}  // namespace kmem
