#pragma once

#include <cstdlib>
#include <string_view>

#include "kmem/cli/common/options.h"

namespace kmem {

// For machines on which nobody may patch the kernel's code. The variable reaches commands that
// scripts run.
class ProbeOption {
 public:
  void Declare(Options& options) {
    options.Flag("--no-probes", "Probe no kernel function; so does KMEM_NO_PROBES=1", off_);
  }

  bool allows_probes() const {
    const char* value = std::getenv("KMEM_NO_PROBES");  // NOLINT(concurrency-mt-unsafe)
    const std::string_view text = value != nullptr ? value : "";
    return !off_ && (text.empty() || text == "0");
  }

 private:
  bool off_ = false;
};

}  // namespace kmem
