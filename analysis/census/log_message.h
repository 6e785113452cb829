#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "kmem/analysis/census/log_figures.h"

namespace kmem {

// The lines that reports are made of, in the order in which the kernel prints them. After each
// are the members of LogMessage that it fills.
enum class LogMessageKind : uint8_t {
  kOther,
  kRemark,         // Part of a report, with nothing that is needed
  kBanner,         // "Linux version": text is the release
  kSuppressed,     // number: the reports that the kernel left out
  kOomHeader,      // name, order, gfp_*, nodes
  kFailureHeader,  // The same, or size_bytes for the order; text is the allocator's complaint
  kSlabFailure,    // gfp_*
  kOtherHeader,    // A stall or SysRq-m, whose figures belong to no incident
  kAllowedNodes,   // nodes
  kTask,           // name, pid; text is the release
  kFrame,          // name; text is the module, and number is 1 for a sure frame
  kMemInfo,
  kPageFigures,  // figures
  kNode,         // node, figures
  kZone,         // node, name, figures
  kReserve,      // numbers
  kFreeBlocks,   // node, name, numbers; size_bytes is the smallest block
  kHugePages,    // node, number; size_bytes is one page
  kTotal,        // figures
  kOwnerRow,     // name, size_bytes; text is the file, the line and the module
  kCgroupPath,   // text
  kCgroupUsage,  // name, size_bytes; number is the limit
  kCgroupStats,  // text, figures
  kCgroupFigures,
  kCacheRow,     // name, size_bytes
  kTaskHeading,  // number: the columns between the pid and the name
  kTaskRow,      // pid, name; numbers are total_vm and rss
  kConstraint,   // name, nodes, pid; text is the cgroup whose limit it was
  kChosen,       // pid, name; text is what stands before "Kill process"
  kKilled,       // The same, and figures
  kGroupKill,
  kNoVictim,
  kSlabCache,  // name, size_bytes
};

struct LogMessage {
  LogMessageKind kind = LogMessageKind::kOther;
  bool whole = true;  // If not, the members have only what could be read.
  std::string_view name;
  std::string_view text;
  std::string_view nodes;  // "0-1,3"
  std::optional<int32_t> pid;
  std::optional<int32_t> node;
  std::optional<int32_t> order;
  std::optional<uint64_t> gfp_mask;
  std::optional<std::string_view> gfp_names;
  std::optional<uint64_t> size_bytes;
  uint64_t number = 0;
  std::vector<uint64_t> numbers;
  LogFigures figures;
};

// By how `text` starts, or by its key words. It is quick for a line of no interest.
LogMessageKind KindOfLogMessage(std::string_view text);

// `task_columns` is the number of the last kTaskHeading, or 0. The views point into `text`.
void ReadLogMessage(LogMessageKind kind, std::string_view text, size_t task_columns,
                    LogMessage& message);

}  // namespace kmem
