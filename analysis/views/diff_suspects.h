#pragma once

#include <optional>
#include <span>

#include "kmem/analysis/query/owner_sums.h"
#include "kmem/analysis/views/diff.h"

namespace kmem {

struct SuspectsDiff {
  Table table;
  Table total;          // A record of what can leak, over all owners.
  std::string summary;  // The same, for people.
  bool over_limit = false;
};

// `sides` are A, B and then the other baselines. Growth counts from the highest but B's.
SuspectsDiff DiffSuspects(std::span<const std::map<KeyPart, OwnerSum>> sides,
                          const std::optional<GrowthLimit>& limit, size_t text_rows);

}  // namespace kmem
