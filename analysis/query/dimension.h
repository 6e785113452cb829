#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/analysis/lifetimes/filter.h"
#include "kmem/analysis/lifetimes/ledger.h"

namespace kmem {

// What one dimension calls a row. Whatever is empty is unknown, or has no place in it.
struct KeyPart {
  std::optional<std::string> name;
  std::optional<std::string> module;
  std::optional<int64_t> number;

  auto operator<=>(const KeyPart&) const = default;
};

class Naming;

// The allocations of one ledger entry.
struct Subject : OriginFacts {
  const EntryKey& entry;
  Naming& naming;
};

// The function without the compiler's suffix, and its module.
KeyPart OwnerPart(const Site& site);

// The names whose meaning holds within one boot. `diff` has its own, which hold across two.
class Naming {
 public:
  explicit Naming(const Catalog& catalog) : catalog_(catalog) {}
  virtual ~Naming() = default;

  virtual KeyPart OfSite(const Subject& subject);
  virtual KeyPart OfFunction(const Subject& subject);
  virtual KeyPart OfOwner(const Subject& subject);
  virtual KeyPart OfTask(const Subject& subject);
  virtual KeyPart OfStack(const Subject& subject);
  // Of the number that OfStack gave, innermost first.
  virtual std::vector<const Site*> Frames(int64_t number) const;

 private:
  const Catalog& catalog_;
};

// One way to name allocations. Its row gives --by, the columns, the sort key, the filter and
// their help.
struct Dimension {
  // The JSON keys of a KeyPart's members; null for those that it does not use.
  struct Keys {
    const char* name = nullptr;
    const char* module = nullptr;
    const char* number = nullptr;
  };
  struct FilterOption {
    const char* flag = nullptr;  // Null if it has none here.
    const char* value = "";
    const char* help = "";
    OriginTest (*parse)(std::string_view value) = nullptr;  // Throws UsageError.
    const char* unsure = "";                                // As Condition::unsure.
  };

  std::string_view name;
  const char* title;
  Keys keys;
  Details details;
  KeyPart (*key)(const Subject&);
  FilterOption filter;
};

using Dimensions = std::vector<const Dimension*>;

std::span<const Dimension> AllDimensions();
const Dimension* FindDimension(std::string_view name);  // In any case. Null if there is none.
// "site, CPU". Throws UsageError.
Dimensions ParseDimensions(std::string_view names);
Details DetailsOf(const Dimensions& dimensions);

// Adds what a dimension's option was given, such as "d_alloc,ext4_*". Throws UsageError.
void AddCondition(Filter& filter, const Dimension& dimension, std::string_view values);

}  // namespace kmem
