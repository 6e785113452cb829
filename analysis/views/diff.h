#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/dimension.h"
#include "kmem/analysis/query/report.h"

namespace kmem {

// How much growth is too much: so many bytes, or a share of the first capture's total.
struct GrowthLimit {
  uint64_t bytes = 0;
  std::optional<double> percent;

  // "64K" or "2.5%". Empty if it is neither.
  static std::optional<GrowthLimit> Parse(std::string_view text);
  bool PassedBy(int64_t growth, uint64_t total_before) const;
};

struct DiffOptions {
  enum class Metric { kOutstanding, kAllocated, kWasted };

  KindSet kinds;
  Dimensions by = ParseDimensions("function");
  Metric metric = Metric::kOutstanding;
  std::optional<GrowthLimit> fail_over;
  // The limit is held against each kind's table, and so also against what is reclaimable or a
  // process's. It always is for other bytes than those outstanding.
  bool judges_tables = false;
  size_t text_rows = 20;
};

struct DiffResult {
  Report report;            // With the notices of both captures.
  bool over_limit = false;  // A row, or a total, grew by more than fail_over.
};

// What changed from `a` to `b`, the largest growth first. Each row counts from the highest of `a`
// and `baselines`. Throws Error if there is a limit and nothing to hold against it.
DiffResult MakeDiffReport(Replay& a, Replay& b, const DiffOptions& options,
                          const std::vector<Replay*>& baselines = {});

}  // namespace kmem
