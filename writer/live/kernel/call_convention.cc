#include "kmem/writer/live/kernel/call_convention.h"

#include <fmt/core.h>
#include <sys/utsname.h>

#include <array>

#include "kmem/format/text.h"

namespace kmem {
namespace {

struct ConventionRow {
  std::string_view machine;
  uint32_t word_bytes;
  std::string_view registers;
  std::optional<uint32_t> stack_offset;
  std::string_view return_address;
};

constexpr std::string_view kArm64Registers = "x0 x1 x2 x3 x4 x5 x6 x7";
constexpr std::string_view kPowerRegisters = "gpr3 gpr4 gpr5 gpr6 gpr7 gpr8 gpr9 gpr10";
constexpr std::string_view kRiscvRegisters = "a0 a1 a2 a3 a4 a5 a6 a7";
constexpr std::string_view kMips64Registers = "r4 r5 r6 r7 r8 r9 r10 r11";

// The first that fits holds. A 32-bit program may be told a 32-bit machine by a 64-bit kernel.
constexpr auto kConventions = std::to_array<ConventionRow>({
    {"*86*", 8, "di si dx cx r8 r9", 8, "+0($stack)"},
    {"*86*", 4, "ax dx cx", 4, "+0($stack)"},
    {"aarch*", 8, kArm64Registers, 0, "%x30"},
    {"arm*", 8, kArm64Registers, 0, "%x30"},
    {"arm*", 4, "r0 r1 r2 r3", 0, "%lr"},
    {"s390*", 8, "r2 r3 r4 r5 r6", 160, "%r14"},
    {"ppc*le", 8, kPowerRegisters, 96, "%link"},
    {"ppc*", 8, kPowerRegisters, std::nullopt, "%link"},  // Two ABIs are in use.
    {"ppc*", 4, kPowerRegisters, 8, "%link"},
    {"mips*", 8, kMips64Registers, 0, "%r31"},
    {"mips*", 4, "r4 r5 r6 r7", 16, "%r31"},
    {"loongarch*", 8, kMips64Registers, 0, "%r1"},
    {"riscv*", 8, kRiscvRegisters, 0, "%ra"},
    {"riscv*", 4, kRiscvRegisters, 0, "%ra"},
});

}  // namespace

CallConvention::CallConvention(std::string_view machine, uint32_t word_bytes)
    : word_bytes_(word_bytes) {
  for (const ConventionRow& row : kConventions) {
    if (row.word_bytes != word_bytes || !GlobMatch(row.machine, machine)) continue;
    registers_ = row.registers;
    stack_offset_ = row.stack_offset;
    return_address_ = row.return_address;
    break;
  }
}

CallConvention CallConvention::OfThisKernel(uint32_t word_bytes) {
  utsname system{};
  uname(&system);
  return {system.machine, word_bytes};
}

std::optional<std::string> CallConvention::Argument(uint32_t number) const {
  if (registers_.empty()) return fmt::format("$arg{}", number);
  const std::vector<std::string_view> registers = Split(registers_, ' ');
  if (number <= registers.size()) return fmt::format("%{}", registers[number - 1]);
  if (!stack_offset_) return std::nullopt;
  return fmt::format("+{}($stack)", *stack_offset_ + (number - 1 - registers.size()) * word_bytes_);
}

std::optional<std::string> CallConvention::ReturnAddress() const {
  if (return_address_.empty()) return std::nullopt;
  return std::string(return_address_);
}

}  // namespace kmem
