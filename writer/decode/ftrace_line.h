#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "kmem/format/batch.h"

namespace kmem {

// An event's line in tracefs's `trace`, or from `trace-cmd report`:
//   COMM-TID [(PID)] [CPU] [FLAGS] SECONDS: EVENT: BODY
struct FtraceLine {
  std::string_view comm;  // Empty where the kernel had forgotten it.
  Task task;
  uint32_t cpu = 0;
  uint32_t context = 0;  // 0 task or not told, 1 softirq, 2 hardirq, 3 NMI.
  uint64_t time_ns = 0;
  bool counts_ticks = false;  // The clock is a counter, and time_ns is its value.
  std::string_view event;     // Empty for "<stack trace>" and the like, which is then the body.
  std::string_view body;
};

std::optional<FtraceLine> ParseFtraceLine(std::string_view line);

// The word after "NAME=" in a body.
std::optional<std::string_view> FindFtraceValue(std::string_view body, std::string_view name);

// A pointer as the kernel or trace-cmd prints it: "(nil)" and "(null)" are 0.
std::optional<uint64_t> ParsePrintedPointer(std::string_view text);

}  // namespace kmem
