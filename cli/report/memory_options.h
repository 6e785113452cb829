#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/query/dimension.h"
#include "kmem/analysis/views/leaks.h"
#include "kmem/analysis/views/pagemap.h"
#include "kmem/cli/common/options.h"

// Options that the views of memory use share.
namespace kmem {

// --slab, --page and so on.
class KindChoice {
 public:
  void Declare(Options& options);
  bool any_given() const { return !given_.empty(); }
  KindSet Or(KindSet otherwise = {}) const { return any_given() ? given_ : otherwise; }

 private:
  KindSet given_ = KindSet::None();
};

// --older and --suppressions.
class LeakChoice {
 public:
  void Declare(Options& options);
  // Reads the files, and throws Error for a bad one.
  void ApplyTo(LeaksOptions& options) const;

 private:
  std::optional<uint64_t> older_ns_;
  std::vector<std::string> suppression_files_;
};

// --pageblock-order and --sparse.
void DeclarePageblockOptions(Options& options, PagemapOptions& into);

// --by. Its help ends with the dimensions' names.
void DeclareDimensions(Options& options, const std::string& help, Dimensions& into);

// -l and --line: how many rows text shows of each long table.
void DeclareTextRows(Options& options, size_t& into);

// A whole number from `least` to `most`. Throws UsageError.
uint64_t ParseNumberWithin(const std::string& text, uint64_t least, uint64_t most);

}  // namespace kmem
