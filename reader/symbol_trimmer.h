#pragma once

#include <set>
#include <string>
#include <tuple>

#include "kmem/format/history.h"
#include "kmem/format/kernel_symbols.h"

namespace kmem {

// Every segment lists all symbols again, and one BPF program is enough to make the lists differ.
// This leaves out of each the stretches, of the kernel or of one module, that an earlier one had.
class SymbolTrimmer {
 public:
  // `history` must outlive the trimmer.
  explicit SymbolTrimmer(const History& history) : history_(history) {}

  // Adds what is new in a listing to `into`, and returns the bytes of that. Throws Error as
  // KernelSymbols::Parse does.
  size_t Add(uint64_t time_ns, std::string text, std::vector<SymbolListing>& into);

 private:
  // A stretch's first line, size and hash, and the load of its module that the listing speaks of.
  using Key = std::tuple<std::string, size_t, size_t, uint64_t, std::string>;

  const History& history_;
  std::set<Key> known_;
};

}  // namespace kmem
