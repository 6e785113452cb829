#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kmem/analysis/lifetimes/ledger.h"
#include "kmem/analysis/lifetimes/scan_tally.h"
#include "kmem/analysis/query/dimension.h"
#include "kmem/analysis/query/report.h"

namespace kmem {

// What a scan found of one owner's allocations.
struct OwnerScan : ScanCounts {
  struct Source {
    std::string place;  // As Referrer has them.
    std::string name;
    std::string module;
    KeyPart owner;

    auto operator<=>(const Source&) const = default;
  };

  uint64_t unknown = 0;
  std::vector<std::pair<Source, uint64_t>> referenced_from;  // The most objects first.

  Value CountsCell() const;
  Value SourcesCell() const;
  std::string Text() const;  // "1998 unreferenced, 2 referenced"
};

// Empty if the replay reached no scan.
std::optional<OwnerScan> ScanOfEntries(const Ledger& ledger, std::span<const EntryId> entries,
                                       uint64_t outstanding, const Catalog& catalog);

// "the symbol hoard [my_driver]"
std::string SourceText(const OwnerScan::Source& source);

}  // namespace kmem
