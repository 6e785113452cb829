#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kmem/analysis/views/group_by.h"
#include "kmem/cli/common/options.h"

// Options that the views of memory use share.
namespace kmem {

// --slab and --page. With neither, a view shows both.
struct AllocatorChoice {
  void Declare(Options& options);
  bool slab() const { return slab_given || !page_given; }
  bool page() const { return page_given || !slab_given; }

  bool slab_given = false;
  bool page_given = false;
};

// --by.
void DeclareGroupBy(Options& options, std::string help, GroupBy& into);

// -l and --line: how many rows text shows of each long table.
void DeclareTextRows(Options& options, size_t& into);

// A whole number from `least` to `most`. Throws UsageError.
uint64_t ParseNumberWithin(const std::string& text, uint64_t least, uint64_t most);

}  // namespace kmem
