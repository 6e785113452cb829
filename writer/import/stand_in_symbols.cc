#include "kmem/writer/import/stand_in_symbols.h"

#include <algorithm>

#include "kmem/format/text.h"

namespace kmem {

std::optional<uint64_t> StandInSymbols::AddressOf(std::string_view text) {
  constexpr size_t kMostFunctions = size_t{1} << 19;
  constexpr size_t kLongestName = 512;  // KSYM_NAME_LEN
  const std::string_view place = TakeWord(text);
  // A shorter word of hex digits, such as "add", is a name.
  if (place.size() >= 8 || place.starts_with('0')) {
    if (const std::optional<uint64_t> address = ParseHex(place)) return address;
  }
  const size_t plus = std::min(place.find('+'), place.size());
  const size_t slash = std::min(place.find('/', plus), place.size());
  const std::string_view name = place.substr(0, plus);
  std::optional<uint64_t> offset = kStandInUnknownOffset;
  if (plus < place.size()) offset = ParseHex(place.substr(plus + 1, slash - plus - 1));
  std::string_view module = TakeWord(text);
  module = module.starts_with('[') ? module.substr(1, module.find(']') - 1) : std::string_view();

  key_.assign(name).append(1, '.').append(module).append(place.substr(slash));
  const bool printable =
      std::all_of(key_.begin(), key_.end(), [](char c) { return c > ' ' && c <= '~'; });
  if (name.empty() || name.front() == '[' || !printable || key_.size() > kLongestName || !offset ||
      *offset > kStandInUnknownOffset) {
    return std::nullopt;
  }
  // The size tells static functions of one name apart.
  auto function = functions_.find(key_);
  if (function == functions_.end()) {
    if (functions_.size() == kMostFunctions) return std::nullopt;
    function = functions_.emplace(key_, static_cast<uint32_t>(functions_.size())).first;
    AppendSymbolLine(listing_, {StandInAddress(function->second, 0), 't', name, module});
  }
  return StandInAddress(function->second, *offset);
}

SymbolListing StandInSymbols::TakeListing() {
  return {0, KernelSymbols::Parse(std::move(listing_))};
}

}  // namespace kmem
