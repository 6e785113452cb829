#pragma once

#include <optional>
#include <vector>

#include "kmem/analysis/names/kernel_listings.h"
#include "kmem/reader/capture.h"

namespace kmem {

// Names the first addresses of a report from the few lines around each, which bisection finds in
// the sorted text. Most reports ask for too few to repay parsing a kernel's 100,000 symbols.
class ListingExcerpts {
 public:
  // `capture` must outlive this object.
  explicit ListingExcerpts(Capture& capture) : capture_(capture) {}

  // What FindListedSymbol would find in the whole listings; its names last until the next call.
  // Empty wherever only the whole listings can tell.
  std::optional<KernelSymbol> Find(const ListingQuery& query);

 private:
  Capture& capture_;
  size_t queries_ = 0;
  bool is_worthwhile_ = false;
  std::vector<SymbolListing> excerpts_;
};

}  // namespace kmem
