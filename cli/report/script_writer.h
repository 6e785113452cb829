#pragma once

#include <vector>

#include "kmem/analysis/views/script.h"
#include "kmem/cli/render/output.h"
#include "kmem/cli/render/render.h"

namespace kmem {

struct ScriptOptions {
  EventChoice choice;
  bool stacks = true;
  bool lines = false;
  std::optional<uint64_t> limit;  // Of events.
};

// Streams the chosen events: as the kernel's trace text, as one JSON object a line, or as CSV.
// Text has the notices in it. For the other formats it returns those that the replay does not have
// itself. Throws Error if the output cannot be written.
std::vector<Notice> WriteScript(Replay& replay, const ScriptOptions& options, OutputFormat format,
                                Output& output);

}  // namespace kmem
