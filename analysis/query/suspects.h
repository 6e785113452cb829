#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/query/levels.h"
#include "kmem/analysis/query/report.h"
#include "kmem/analysis/query/scan_tables.h"
#include "kmem/analysis/query/verdict.h"

namespace kmem {

// An owner that has memory outstanding.
struct Suspect {
  KeyPart owner;
  std::optional<uint64_t> bytes;  // Empty if it has pages of an unknown size.
  uint64_t objects = 0;
  uint64_t bytes_reclaimable = 0;
  uint64_t bytes_process = 0;
  KindSet kinds;
  Judgement judgement;
  std::optional<uint64_t> bytes_per_hour;
  std::vector<EntryId> replacing;  // Its entries, if new objects only take the place of others.
  uint64_t bytes_error = 0;
  std::optional<OwnerScan> scan;
};

struct SuspectInputs {
  const Ledger& ledger;  // Of a replay that gave `levels` what it needs.
  const Catalog& catalog;
  const Target& target;
  const Levels& levels;
  StepClock clock;
  Evidence evidence;
  EntryAmounts amounts;  // What counts of each entry; by default all.
};

// By verdict, and then the largest first.
std::vector<Suspect> FindSuspects(const SuspectInputs& inputs);

// Text shows those that are, or may be, leaks, up to `text_rows`, and sums up the others.
Table SuspectsTable(std::vector<Suspect> suspects, size_t text_rows);
// For people: what the reasons of the rows that text shows mean.
Table ReasonsTable(const std::vector<Suspect>& suspects, size_t text_rows);
// For people: where a scan found the pointers to those rows' objects.
Table ReferencesTable(const std::vector<Suspect>& suspects, size_t text_rows);

}  // namespace kmem
