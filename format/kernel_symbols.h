#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kmem {

// A text trace names code without giving its address. Its importer gives function N a stand-in
// address, and a symbol there, so that call sites and frames stay numbers. Reports show the name
// and never the number.
inline constexpr uint64_t kStandInUnknownOffset = 0xffffff;
inline uint64_t StandInAddress(uint32_t function, uint64_t offset) {
  return uint64_t{0x7ffe} << 48 | uint64_t{function} << 24 | offset;
}
inline bool IsStandInAddress(uint64_t address) { return address >> 48 == 0x7ffe; }

struct KernelSymbol {
  uint64_t address = 0;
  char type = 't';  // As nm prints it.
  std::string_view name;
  std::string_view module;  // Empty for the kernel itself.
};

// A listing like /proc/kallsyms, sorted by address. Aliases keep their order.
class KernelSymbols {
 public:
  // Takes kallsyms or System.map text in any line order. Throws Error, with the line's number,
  // for a line that is no symbol. Symbols at address 0 are dropped.
  static KernelSymbols Parse(std::string text);

  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  KernelSymbol operator[](size_t index) const;  // Its names live as long as this object.

  // There were lines, and every address was 0: kptr_restrict hid them.
  bool hidden() const { return hidden_; }

  // The first of the symbols with the highest address that is not above `address`. Whether that
  // symbol reaches so far is for the caller to judge.
  std::optional<size_t> IndexAtOrBefore(uint64_t address) const;
  std::optional<uint64_t> AddressOf(std::string_view name) const;  // Outside modules.

  std::string ToText() const;

 private:
  struct Entry {
    uint64_t address;
    uint32_t type_at;  // With length, the rest of its line in text_.
    uint32_t length;
  };

  std::string text_;
  std::vector<Entry> entries_;
  bool hidden_ = false;
};

// Appends `symbol` as a line of kallsyms.
void AppendSymbolLine(std::string& text, const KernelSymbol& symbol);

// The first listing of a capture has the whole kernel; a later one may have only a new module.
struct SymbolListing {
  uint64_t time_ns = 0;  // When it was read; 0 if that is unknown.
  KernelSymbols symbols;
};

}  // namespace kmem
