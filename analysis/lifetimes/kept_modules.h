#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kmem/analysis/lifetimes/kept_events.h"
#include "kmem/format/kernel_symbols.h"

namespace kmem {

// The modules that name outstanding allocations, even after they were unloaded.
class KeptModules {
 public:
  void AddRecord(const HistoryRecord& record);
  void AddSymbols(const SymbolListing& listing);

  size_t size() const { return loads_.size() + listings_.size(); }
  // Forgets those that are gone and that have no code in a stack or call site of these.
  void KeepFor(std::span<const KeptAllocation> allocations, const KeptEvents& kept);

  std::vector<HistoryRecord> Records() const;  // Not in time order.
  std::vector<SymbolListing> ListingsOfUnloaded() const;

 private:
  struct Load : History::LoadedModule {
    std::string symbols;
  };
  struct Listing {
    std::string module;
    uint64_t time_ns = 0;
    std::string text;
  };

  void Unload(Load& load, uint64_t time_ns);

  std::vector<Load> loads_;
  std::vector<Listing> listings_;  // The latest for each module and place.
};

}  // namespace kmem
