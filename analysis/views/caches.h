#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "kmem/analysis/views/analysis.h"

namespace kmem {

struct CachesOptions {
  uint64_t short_lived_ns = 100'000;  // An object that is freed sooner counts as churn.
  // How far above a size class a request may be to count as a near miss. By default an eighth of
  // that class.
  std::optional<uint64_t> within_bytes;
  size_t text_rows = 15;
};

// Slab use by cache, size and lifetime. `replay` must outlive the result.
std::unique_ptr<Analysis> MakeCachesAnalysis(Replay& replay, const CachesOptions& options);

Report MakeCachesReport(Replay& replay, const CachesOptions& options);

}  // namespace kmem
