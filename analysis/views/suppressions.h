#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/analysis/lifetimes/ledger.h"

namespace kmem {

// Rules for outstanding memory that the user knows to be in order.
class Suppressions {
 public:
  // Adds the rules of one file: lines of "KIND:PATTERN". Throws Error for a line that is none.
  void Parse(std::string_view text, const std::string& file_name);

  size_t size() const { return rules_.size(); }
  std::string RuleText(size_t rule) const;
  Details details() const { return {.stack = Has(Kind::kStack), .task = Has(Kind::kTask)}; }

  // The first rule that matches. Rules are kept sorted, so the order of lines changes nothing.
  std::optional<size_t> Match(const Catalog& catalog, const EntryKey& entry) const;

 private:
  enum class Kind { kSite, kStack, kCache, kModule, kTask };
  using Rule = std::pair<Kind, std::string>;

  static Rule ParseRule(std::string_view line, const std::string& where);
  bool Has(Kind kind) const;

  std::vector<Rule> rules_;
};

}  // namespace kmem
