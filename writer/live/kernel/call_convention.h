#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace kmem {

// How a kprobe at a function's first instruction fetches what the caller passed. The kernel's own
// $argN came late to most architectures, and often knows only those in registers.
class CallConvention {
 public:
  // `machine` is as `uname -m` prints it; `word_bytes` is the kernel's.
  CallConvention(std::string_view machine, uint32_t word_bytes);
  static CallConvention OfThisKernel(uint32_t word_bytes);

  // From 1, counted in words. Empty if its place is unknown.
  std::optional<std::string> Argument(uint32_t number) const;
  std::optional<std::string> ReturnAddress() const;

 private:
  std::string_view registers_;            // Separated by blanks; empty for an unknown architecture.
  std::optional<uint32_t> stack_offset_;  // Of the first argument that is in no register.
  std::string_view return_address_;
  uint32_t word_bytes_;
};

}  // namespace kmem
