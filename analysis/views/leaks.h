#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "kmem/analysis/query/dimension.h"
#include "kmem/analysis/query/suspects.h"
#include "kmem/analysis/views/analysis.h"
#include "kmem/analysis/views/suppressions.h"

namespace kmem {

struct LeaksOptions {
  KindSet kinds;
  Dimensions by = ParseDimensions("site");
  uint64_t older_ns = 0;  // Younger allocations are counted, and not listed.
  Suppressions suppressions;
  bool lines = false;
  size_t text_rows = 20;
  // Is shown the suspects, and what they were found from, while the report is made.
  std::function<void(const std::vector<Suspect>&, const Ledger&, const EntryAmounts&, Levels&)>
      on_suspects;
};

// What is still allocated at the end, and how far to believe it. `replay` must outlive the result.
std::unique_ptr<Analysis> MakeLeaksAnalysis(Replay& replay, const LeaksOptions& options);

Report MakeLeaksReport(Replay& replay, const LeaksOptions& options);

}  // namespace kmem
