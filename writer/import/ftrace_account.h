#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "kmem/writer/import/ftrace_origins.h"
#include "kmem/writer/import/importers.h"

namespace kmem {

// What became of the lines of trace text that gave no event.
struct FtraceAccount {
  struct Lines {
    uint64_t count = 0;
    uint64_t first = UINT64_MAX;

    void Add(uint64_t line_number) {
      ++count;
      first = std::min(first, line_number);
    }
  };

  Lines garbled;
  Lines withheld;       // The kernel would not print their pointers.
  Lines foreign;        // They are no part of the trace, or no events.
  Lines other_origins;  // Events of another trace.
  uint64_t stray_stacks = 0;
  uint64_t entries = 0;
  std::optional<uint64_t> entries_promised;

  // Tells the user. Origin 0 is the one that was read.
  void Report(const ImportJob& job, const TraceOrigins& origins) const;
};

}  // namespace kmem
