#pragma once

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "kmem/format/kernel_symbols.h"
#include "kmem/writer/live/scan/scan_objects.h"

namespace kmem {

// Names the places where pointers lie. Numbers are as ScannedObject::referrer, so 0 is unknown.
class ReferrerTable {
 public:
  // `symbols` must be complete, and outlive it.
  explicit ReferrerTable(const KernelSymbols& symbols) : symbols_(symbols) {}

  // The variable at `address`, if some symbol from `lowest` on holds it.
  uint32_t OfVariable(uint64_t address, uint64_t lowest);
  uint32_t OfArea(uint64_t caller, const ScanObject* holder);
  // `holder` is the outstanding object there, or null.
  uint32_t OfPlace(const char* place, const std::string& name, const ScanObject* holder);

  bool IsSymbol(uint32_t number) const { return number != 0 && all_[number - 1].place == "symbol"; }
  const std::vector<Referrer>& all() const { return all_; }

 private:
  uint32_t Number(Referrer referrer, const ScanObject* holder);

  const KernelSymbols& symbols_;
  bool lists_variables_ = symbols_.AddressOf("slab_caches").has_value();
  std::vector<Referrer> all_;
  std::map<std::pair<Referrer, uint32_t>, uint32_t> numbers_;  // With the holder's group.
};

}  // namespace kmem
