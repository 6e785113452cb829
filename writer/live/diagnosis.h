#pragma once

#include <optional>
#include <string>
#include <vector>

namespace kmem {

// One thing that a recording may need of the running kernel.
struct KernelCheck {
  enum class Status {
    kOk,
    kLimited,  // It works in part.
    kMissing,
  };

  std::string name;  // A word in lower_snake_case that scripts can test.
  Status status = Status::kOk;
  std::string detail;
  std::optional<std::string> remedy;  // The config option or command that closes the gap.
};

struct Diagnosis {
  std::vector<KernelCheck> checks;     // Always the same names, in the same order.
  std::optional<std::string> backend;  // The one that a plain `record` takes; empty if it fails.
};

// Tries each thing for real, on this process alone, and leaves nothing behind. `probes` is as in
// RecordOptions.
Diagnosis DiagnoseKernel(bool probes);

}  // namespace kmem
