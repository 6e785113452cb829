#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/dimension.h"
#include "kmem/analysis/query/report.h"
#include "kmem/analysis/views/usage.h"

namespace kmem {

struct StatTableOptions {
  std::vector<UsageKey> sort;  // Empty for the kind's default.
  std::optional<uint64_t> limit;
};

// A table that is empty here is left out.
struct StatKindOptions {
  std::optional<StatTableOptions> callers = StatTableOptions();
  std::optional<StatTableOptions> addresses = StatTableOptions();
};

// The table `rows`, which is left out if there are no dimensions.
struct StatRowsOptions {
  Dimensions by;
  std::vector<std::string> sort;  // Names that IsStatRowsSortKey takes.
  std::optional<uint64_t> limit;
};

struct StatOptions {
  KindSet kinds;
  PerKind<StatKindOptions> tables;
  StatRowsOptions rows;
  std::optional<size_t> text_rows;  // For a table without a limit.
  bool orders = true;               // The table "page.orders".
  bool live = false;                // Rows hold only what is outstanding at the end.
  bool raw_ip = false;              // Call sites are addresses.
  bool addresses_too = false;       // Text shows each call site's address beside its name.
  bool lines = false;
};

// The key that `perf kmem` calls `name`; empty if that kind has none.
std::optional<UsageKey> FindStatSortKey(Kind kind, std::string_view name);
std::string StatSortKeyNames(Kind kind);  // "ptr, callsite, ..."
// One of the dimensions, or an amount.
bool IsStatRowsSortKey(const Dimensions& by, std::string_view name);

Report MakeStatReport(Replay& replay, const StatOptions& options);
// The same from a replay that has been run. `options` must ask for no table by address.
Report MakeStatCallersReport(Replay& replay, const StatOptions& options,
                             const LifetimeTotals& totals);

}  // namespace kmem
