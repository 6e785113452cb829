#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "kmem/format/kernel_symbols.h"

namespace kmem {

// Gives addresses to the places in code that a text trace only names.
class StandInSymbols {
 public:
  // `text` is "NAME[+OFFSET[/SIZE]] [[MODULE]]", which gets a stand-in address, or an address in
  // hex. Whatever follows is ignored. Empty if it is neither.
  std::optional<uint64_t> AddressOf(std::string_view text);

  bool empty() const { return functions_.empty(); }
  SymbolListing TakeListing();

 private:
  std::unordered_map<std::string, uint32_t> functions_;
  std::string key_;
  std::string listing_;
};

}  // namespace kmem
