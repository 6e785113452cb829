#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kmem/cli/common/source_options.h"
#include "kmem/reader/capture.h"

namespace kmem {

// The first operand is a kernel log, which no capture stands for.
struct KernelLogGiven : Error {
  KernelLogGiven(const std::string& message, std::shared_ptr<Input> opened)
      : Error(message), log(std::move(opened)) {}

  std::shared_ptr<Input> log;  // A pipe cannot be opened again.
};

// Opens a capture, its segments, or anything that `import` takes, and applies the page layout and
// page size of `sources`. It takes nothing from the machine that it runs on. Copies of the kernel's
// files become snapshots, or an Error that names their view if the running one has no use for them.
// A view of stacks gets those in the files as events, and the snapshots too if it wants them.
Capture OpenCapture(const std::vector<std::string>& paths, const SourceOptions& sources,
                    bool wants_snapshots = false);

// Whether it is of snapshots or imported files, and was never meant to hold events.
bool IsWithoutEvents(const Capture& capture);

}  // namespace kmem
