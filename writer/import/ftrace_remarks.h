#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "kmem/format/facts.h"
#include "kmem/format/history_record.h"

// What the lines of trace text that are no entries say. Each function takes a line without prefix.
namespace kmem {

// A line that stands above a trace's entries.
struct TraceTitle {
  bool boot = false;  // A kernel has started.
  std::optional<uint64_t> cpus;
};
std::optional<TraceTitle> ParseTraceTitle(std::string_view line);

// From the kernel's header. The oldest entries were overwritten if more were written than kept.
struct EntryCounts {
  uint64_t kept = 0;
  uint64_t written = 0;

  bool operator==(const EntryCounts&) const = default;
};
std::optional<EntryCounts> ParseEntryCounts(std::string_view line);

// The tracer's own report of a gap.
std::optional<Loss> ParseLostLine(std::string_view line);
// "##### CPU 1 buffer started ####": the kernel prints it if any buffer has wrapped.
bool TellsOfOverwriting(std::string_view line);
// A console or a logger did not keep up.
bool TellsOfDroppedLines(std::string_view line);

// Takes what `perf script --header` says of the machine.
void ReadPerfHeaderLine(std::string_view line, Target& target);

// Comments, rules and the tools' opening words.
bool IsTraceDecoration(std::string_view line);

// "ADDRESS [SYMBOL[+OFFSET]] [(BINARY)]" below an event of `perf script`.
struct PerfFrame {
  uint64_t address = 0;
  std::string_view symbol;     // With its offset. Empty if perf did not know it.
  std::string_view module;     // As the path spells it.
  std::optional<bool> kernel;  // Empty if the binary does not tell.
};
std::optional<PerfFrame> ParsePerfFrame(std::string_view line);

}  // namespace kmem
