#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kmem/analysis/query/dimension.h"
#include "kmem/analysis/query/report.h"

namespace kmem {

// What the allocations of one row have in common. Two kinds never share a row, and pages that hold
// slab objects are apart from the rest, since those sums must not be added.
struct RowKey {
  Kind kind = Kind::kSlab;
  std::vector<KeyPart> parts;  // One for each dimension.
  bool for_slab = false;

  auto operator<=>(const RowKey&) const = default;
};

// The dimensions of one table: makes the keys of its rows, and the cells that name them.
class Grouping {
 public:
  // For the table of one kind. Pages have no cache, so there the order stands in for it. The
  // catalog and the target must outlive the grouping. Make keys after the replay, when inferred
  // caches are known.
  Grouping(Dimensions by, Kind kind, const Catalog& catalog, const Target& target);
  // For `rows`, the table of all of `kinds`.
  static Grouping OfRows(Dimensions by, KindSet kinds, const Catalog& catalog,
                         const Target& target);
  // A table for each kind where there is one dimension, and `rows` where there are more.
  static std::vector<Grouping> OfTables(const Dimensions& by, KindSet kinds, const Catalog& catalog,
                                        const Target& target);

  // A copy that names the allocations of another capture.
  Grouping For(const Catalog& catalog, const Target& target, std::shared_ptr<Naming> naming) const;
  // A copy that leaves `for_slab` out of its keys.
  Grouping WithoutBacking() const;

  KindSet kinds() const { return kinds_; }
  const std::optional<Kind>& only_kind() const { return only_kind_; }  // Empty for `rows`.
  const Target& target() const { return *target_; }
  std::optional<size_t> Position(std::string_view dimension) const;  // In RowKey::parts.
  std::string Names() const;                                         // "site and cpu"

  RowKey KeyOf(const Origin& origin, const EntryKey& entry = {}) const;

  void AddColumns(std::vector<Column>& columns) const;
  void AddCells(TableRow& row, const RowKey& key) const;

  // For people: the stacks of a table's first rows, a frame to a line. It has no title unless the
  // grouping is by stack.
  Table StacksTable(std::span<const RowKey> keys) const;

 private:
  struct KeyColumn {
    const char* key;
    size_t part;
    enum class Member : uint8_t { kName, kModule, kNumber } member;
  };

  void ChooseColumns();
  bool ShowsBacking() const;

  Dimensions by_;
  std::vector<KeyColumn> columns_;
  KindSet kinds_;
  std::optional<Kind> only_kind_;
  bool keeps_backing_ = true;
  const Catalog* catalog_;
  const Target* target_;
  std::shared_ptr<Naming> naming_;
};

}  // namespace kmem
