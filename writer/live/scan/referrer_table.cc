#include "kmem/writer/live/scan/referrer_table.h"

#include "kmem/writer/live/scan/kernel_memory.h"

namespace kmem {

uint32_t ReferrerTable::OfVariable(uint64_t address, uint64_t lowest) {
  const std::optional<size_t> index = NamedAtOrBefore(symbols_, address);
  if (!index || symbols_[*index].address < lowest) return 0;
  const KernelSymbol symbol = symbols_[*index];
  // A kernel that lists no variables would lend this one the name of its last function.
  return Number(
      {"symbol", std::string(lists_variables_ ? symbol.name : ""), std::string(symbol.module)},
      nullptr);
}

uint32_t ReferrerTable::OfArea(uint64_t caller, const ScanObject* holder) {
  const std::optional<size_t> index = NamedAtOrBefore(symbols_, caller);
  const KernelSymbol symbol = index ? symbols_[*index] : KernelSymbol();
  return Number({"vmalloc", std::string(symbol.name), std::string(symbol.module)}, holder);
}

uint32_t ReferrerTable::OfPlace(const char* place, const std::string& name,
                                const ScanObject* holder) {
  return Number({place, name}, holder);
}

uint32_t ReferrerTable::Number(Referrer referrer, const ScanObject* holder) {
  constexpr size_t kMost = 8192;
  std::pair key(referrer, holder != nullptr ? holder->group + 1 : 0);
  if (const auto known = numbers_.find(key); known != numbers_.end()) return known->second;
  if (all_.size() == kMost) return 0;
  if (holder != nullptr) {
    referrer.holder_kind = holder->kind;
    referrer.holder = holder->address;
  }
  all_.push_back(std::move(referrer));
  return numbers_[std::move(key)] = static_cast<uint32_t>(all_.size());
}

}  // namespace kmem
