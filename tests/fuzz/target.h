#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "kmem/io/input_file.h"

namespace kmem {

// A target may throw Error, which is how bad input is refused. Anything else is a finding.
using FuzzTarget = void (*)(std::string_view input);

// Each target has: const bool kNameAdded = AddFuzzTarget("name", ...), and seeds in seeds.py.
bool AddFuzzTarget(const char* name, FuzzTarget target) noexcept;

// For what must hold whatever the input was.
inline void Require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "does not hold: %s\n", what);
  std::abort();
}

// Removes the first byte, with which an input chooses among variants.
inline uint8_t TakeChoice(std::string_view& input) {
  if (input.empty()) return 0;
  const auto choice = static_cast<uint8_t>(input.front());
  input.remove_prefix(1);
  return choice;
}

// For code that takes a path.
inline std::string PathOf(const InputFile& file) {
  return "/proc/self/fd/" + std::to_string(file.fd());
}

}  // namespace kmem
