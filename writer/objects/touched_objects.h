#pragma once

#include <functional>

#include "kmem/format/batch.h"
#include "kmem/format/history.h"

namespace kmem {

// Each may be called more than once for one binary.
struct TouchListener {
  std::function<void(const ModuleLoad& module)> on_module;
  // `pid` has that code mapped. It may have inherited the mapping from one that has gone.
  std::function<void(const Mapping& code, int32_t pid)> on_mapping;
};

// Reports the binaries that the stacks, call sites and samples of `batch` lie in.
void FindTouchedObjects(const Batch& batch, const SchemaSet& schemas, const History& history,
                        const TouchListener& listener);

}  // namespace kmem
