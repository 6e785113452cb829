#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string_view>

#include "kmem/format/batch.h"

// The columns that stand before an event in a line of trace text.
namespace kmem {

// Which columns a header has, and how they are spelled. The lines of one trace agree in this.
struct TraceForm {
  enum class Tasks : uint8_t {
    kNone,
    kIds,     // "TID" or "PID/TID", from perf.
    kSpaced,  // "COMM TID", from perf and the verbose latency format.
    kDashed,  // "COMM-TID", from the kernel and trace-cmd.
  };
  enum class Clock : uint8_t { kNone, kSeconds, kMicroseconds, kTicks };

  Tasks tasks = Tasks::kNone;
  Clock clock = Clock::kNone;
  uint8_t decimals = 0;  // Of the seconds.
  bool has_cpu = false;
  bool graph = false;  // The columns are function_graph's.

  auto operator<=>(const TraceForm&) const = default;
};

struct TraceHeader {
  TraceForm form;
  std::string_view lead;  // Whatever stands before the first column, such as an instance's name.
  std::string_view comm;  // Empty where the kernel had forgotten it.
  Task task;
  uint32_t cpu = kUnknownCpu;
  uint32_t context = 0;  // 0 task or not told, 1 softirq, 2 hardirq, 3 NMI.
  uint64_t time_ns = 0;  // Or ticks.
};

// [LEAD] [TASK] [(TGID)] [CPU] [FLAGS] TIME, without the time's colon. Empty if it ends in no time.
std::optional<TraceHeader> ParseTimedHeader(std::string_view text);

// [LEAD] [TASK] [CPU], as perf prints it when it is not asked for the time.
TraceHeader ParseUntimedHeader(std::string_view text);

// [TIME |] [CPU)] [TASK |] [FLAGS |] [DURATION |], up to the "/*" of an event.
std::optional<TraceHeader> ParseGraphHeader(std::string_view text);

// "CPU) TASK => TASK", which is all that function_graph says of tasks by default.
struct GraphSwitch {
  TraceHeader from;
  TraceHeader to;
};
std::optional<GraphSwitch> ParseGraphSwitch(std::string_view line);

}  // namespace kmem
