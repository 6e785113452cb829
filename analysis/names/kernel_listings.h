#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "kmem/format/history.h"
#include "kmem/format/kernel_symbols.h"

namespace kmem {

struct ListingQuery {
  uint64_t address = 0;
  uint64_t time_ns = 0;
  const ModuleLoad* module = nullptr;  // That whose range holds the address at that time.
  bool is_data = false;
};

// The symbol that holds an address. A listing has no sizes and shows one moment, so a symbol is
// passed over if it cannot plausibly reach so far, or if its module was not there at the time.
std::optional<KernelSymbol> FindListedSymbol(std::span<const SymbolListing> listings,
                                             const History& history, const ListingQuery& query);

// The function that a stand-in address belongs to.
std::optional<KernelSymbol> FindStandIn(std::span<const SymbolListing> listings, uint64_t address);

}  // namespace kmem
