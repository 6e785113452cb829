#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "kmem/io/input_file.h"
#include "kmem/writer/import/ftrace_origins.h"

namespace kmem {

// A task that function_graph names only when a CPU switches to or from it.
struct GraphTask {
  int32_t tid = kUnknownPid;
  std::string comm;
};

// What no single line tells, as the first few thousand kmem events have it. A line that goes
// against it is garbled.
struct TraceHabits {
  bool quoted_printable = false;  // Then nothing else is known.
  size_t wrap_width = 0;
  std::optional<TraceOrigin> origin;  // The one with most of them.
  std::optional<TraceForm> form;
  std::map<std::string, std::string, std::less<>> field_names;  // By event, where nearly all agree.
  size_t pointer_digits = 0;  // Of an object's address, if they do not vary.
  bool pfn_is_false = false;  // A tool worked it out from page=, without knowing mem_map.
  std::map<uint32_t, GraphTask> first_tasks;  // By CPU.
};

TraceHabits SurveyTrace(const InputFile& file);

// The digits of a printed pointer. The kernel pads them, and the tools put "0x" before them.
struct PointerSpelling {
  bool padded = false;
  std::string_view digits;
};
PointerSpelling SpellingOfPointer(std::string_view text);

}  // namespace kmem
