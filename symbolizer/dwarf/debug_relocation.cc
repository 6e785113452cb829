#include "kmem/symbolizer/dwarf/debug_relocation.h"

#include <elf.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "kmem/format/error.h"

namespace kmem {
namespace {

constexpr uint16_t kLoongArch = 258;
constexpr uint8_t kUleb128 = 0;  // In place of a number of bits.

enum class RelocationStep : uint8_t { kSet, kAdd, kSubtract };

struct DebugRelocationType {
  uint16_t machine;
  uint32_t type;
  uint8_t bits;
  RelocationStep step = RelocationStep::kSet;
};

// A RISC-V or LoongArch linker may shorten code, so the assembler leaves even the distance between
// two labels to it: one relocation sets or adds the first, and the next subtracts the second.
// Numbers stand for the psABIs' types that older <elf.h> files lack.
constexpr auto kPlus = RelocationStep::kAdd;
constexpr auto kMinus = RelocationStep::kSubtract;
constexpr auto kDebugRelocationTypes = std::to_array<DebugRelocationType>({
    {EM_X86_64, R_X86_64_32, 32},
    {EM_X86_64, R_X86_64_64, 64},
    {EM_386, R_386_32, 32},
    {EM_ARM, R_ARM_ABS32, 32},
    {EM_AARCH64, R_AARCH64_ABS32, 32},
    {EM_AARCH64, R_AARCH64_ABS64, 64},
    {EM_PPC, R_PPC_ADDR32, 32},
    {EM_PPC64, R_PPC64_ADDR32, 32},
    {EM_PPC64, R_PPC64_ADDR64, 64},
    {EM_S390, R_390_32, 32},
    {EM_S390, R_390_64, 64},
    {EM_MIPS, R_MIPS_32, 32},
    {EM_MIPS, R_MIPS_64, 64},
    {EM_RISCV, R_RISCV_32, 32},
    {EM_RISCV, R_RISCV_64, 64},
    {EM_RISCV, R_RISCV_SET6, 6},
    {EM_RISCV, R_RISCV_SET8, 8},
    {EM_RISCV, R_RISCV_SET16, 16},
    {EM_RISCV, R_RISCV_SET32, 32},
    {EM_RISCV, 60, kUleb128},
    {EM_RISCV, R_RISCV_ADD8, 8, kPlus},
    {EM_RISCV, R_RISCV_ADD16, 16, kPlus},
    {EM_RISCV, R_RISCV_ADD32, 32, kPlus},
    {EM_RISCV, R_RISCV_ADD64, 64, kPlus},
    {EM_RISCV, R_RISCV_SUB6, 6, kMinus},
    {EM_RISCV, R_RISCV_SUB8, 8, kMinus},
    {EM_RISCV, R_RISCV_SUB16, 16, kMinus},
    {EM_RISCV, R_RISCV_SUB32, 32, kMinus},
    {EM_RISCV, R_RISCV_SUB64, 64, kMinus},
    {EM_RISCV, 61, kUleb128, kMinus},
    {kLoongArch, 1, 32},
    {kLoongArch, 2, 64},
    {kLoongArch, 105, 6, kPlus},
    {kLoongArch, 47, 8, kPlus},
    {kLoongArch, 48, 16, kPlus},
    {kLoongArch, 49, 24, kPlus},
    {kLoongArch, 50, 32, kPlus},
    {kLoongArch, 51, 64, kPlus},
    {kLoongArch, 107, kUleb128, kPlus},
    {kLoongArch, 106, 6, kMinus},
    {kLoongArch, 52, 8, kMinus},
    {kLoongArch, 53, 16, kMinus},
    {kLoongArch, 54, 24, kMinus},
    {kLoongArch, 55, 32, kMinus},
    {kLoongArch, 56, 64, kMinus},
    {kLoongArch, 108, kUleb128, kMinus},
});

uint64_t AfterStep(RelocationStep step, uint64_t stored, uint64_t value) {
  if (step == RelocationStep::kSet) return value;
  return step == RelocationStep::kAdd ? stored + value : stored - value;
}

// The number keeps its length. The first of a pair may overflow it, which the second undoes.
void RelocateUleb128(std::span<char> at, RelocationStep step, uint64_t value) {
  constexpr size_t kLongest = 10;
  uint64_t stored = 0;
  size_t length = 0;
  for (bool more = true; more; ++length) {
    if (length == std::min(at.size(), kLongest)) return;
    stored |= uint64_t{static_cast<uint8_t>(at[length]) & 0x7fU} << 7 * length;
    more = (at[length] & 0x80) != 0;
  }
  value = AfterStep(step, stored, value);
  for (char& byte : at.first(length)) {
    byte = static_cast<char>((static_cast<uint8_t>(byte) & 0x80) | (value & 0x7f));
    value >>= 7;
  }
}

}  // namespace

void ApplyDebugRelocation(const ElfFile& file, const Relocation& relocation,
                          std::span<char> section) {
  if (relocation.type == 0) return;
  const auto* known = std::find_if(
      kDebugRelocationTypes.begin(), kDebugRelocationTypes.end(), [&](const auto& each) {
        return each.machine == file.machine() && each.type == relocation.type;
      });
  if (known == kDebugRelocationTypes.end()) {
    throw Error(fmt::format("{}: its debug information has relocations of the unknown type {}",
                            file.name(), relocation.type));
  }
  const size_t width = (known->bits + 7U) / 8;
  if (section.size() < width || relocation.offset > section.size() - width) return;
  const std::span<char> at = section.subspan(static_cast<size_t>(relocation.offset));
  if (known->bits == kUleb128) {
    RelocateUleb128(at, known->step, relocation.symbol_address + relocation.addend.value_or(0));
    return;
  }
  const uint64_t stored = LoadUnsigned(at.data(), width, file.byte_order());
  const uint64_t value = AfterStep(known->step, stored,
                                   relocation.symbol_address + relocation.addend.value_or(stored));
  const uint64_t mask = UINT64_MAX >> (64 - known->bits);
  StoreUnsigned(at.data(), width, file.byte_order(), (stored & ~mask) | (value & mask));
}

}  // namespace kmem
