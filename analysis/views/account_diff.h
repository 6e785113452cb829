#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "kmem/analysis/census/account.h"
#include "kmem/analysis/query/report.h"
#include "kmem/analysis/views/diff.h"
#include "kmem/reader/capture.h"

namespace kmem {

struct AccountDiffOptions {
  // Whether a row grew by too much; `total_before` is that of the rows of its list that may leak.
  // Without it nothing is held against a limit.
  std::function<bool(int64_t growth, uint64_t total_before)> passes_limit;
  size_t text_rows = 10;
  // Events answer the question. Text then shows only the lines, and the notices, which say nothing
  // about the events, stay below "account".
  bool beside_events = false;
};

struct AccountDiff {
  Report report;  // Its tables are below "account".
  // Empty if no limit was given, or the two have nothing in common that could leak.
  std::optional<bool> over_limit;
};

// What changed from `a` to `b`, the largest growth first.
AccountDiff MakeAccountDiff(const Account& a, const Account& b, const AccountDiffOptions& options);

// The whole of `diff` where either side has no events. Throws Error if one has no snapshot, or if
// there is a limit and nothing to hold against it.
DiffResult MakeAccountDiffReport(Capture& a, Capture& b, const DiffOptions& options,
                                 const OwnerRule& owner_rule);

}  // namespace kmem
