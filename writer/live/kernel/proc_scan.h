#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "kmem/format/history_record.h"
#include "kmem/io/unique_fd.h"

// The tasks that exist now, from /proc. One that ends meanwhile is left out.
namespace kmem {

// False if /proc is missing, or belongs to another pid namespace and so to other numbers.
bool ProcShowsOurPids();
bool InNestedPidNamespace();

// Both sorted.
std::vector<int32_t> ListProcesses();
std::vector<int32_t> ListThreads(int32_t pid);

std::optional<int32_t> ProcessOfThread(int32_t tid);
std::optional<int32_t> ParentOfProcess(int32_t pid);

enum class MappingChoice { kNone, kExecutable, kAll };

// The names of the process's threads, and then its mappings.
std::vector<HistoryRecord> DescribeProcess(int32_t pid, MappingChoice mappings, uint64_t time_ns);

// A line of /proc/PID/maps.
std::optional<Mapping> ParseMapsLine(int32_t pid, std::string_view line);

// Tells when a process that is not our child has ended. Asking makes the kernel allocate nothing.
class ProcessWatch {
 public:
  explicit ProcessWatch(int32_t pid);
  bool HasEnded() const;

 private:
  UniqueFd stat_;
};

}  // namespace kmem
