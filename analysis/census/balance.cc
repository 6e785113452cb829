#include "kmem/analysis/census/balance.h"

#include <algorithm>

namespace kmem {

uint64_t CappedSum(uint64_t a, uint64_t b) {
  return std::min(std::min(a, kMostCensusBytes) + std::min(b, kMostCensusBytes), kMostCensusBytes);
}

uint64_t CappedProduct(uint64_t a, uint64_t b) {
  return b != 0 && a > kMostCensusBytes / b ? kMostCensusBytes : a * b;
}

void BalanceSheet::Add(std::string_view name, uint64_t bytes) {
  auto line = std::find_if(lines.begin(), lines.end(),
                           [&](const BalanceLine& each) { return each.name == name; });
  if (line == lines.end()) line = lines.insert(line, {std::string(name)});
  line->bytes = CappedSum(line->bytes, bytes);
}

std::optional<uint64_t> BalanceSheet::Find(std::string_view name) const {
  for (const BalanceLine& line : lines) {
    if (line.name == name) return line.bytes;
  }
  return std::nullopt;
}

std::optional<int64_t> BalanceSheet::unaccounted_bytes() const {
  if (!total_bytes) return std::nullopt;
  uint64_t sum = 0;
  for (const BalanceLine& line : lines) sum = CappedSum(sum, line.bytes);
  return static_cast<int64_t>(std::min(*total_bytes, kMostCensusBytes)) - static_cast<int64_t>(sum);
}

}  // namespace kmem
