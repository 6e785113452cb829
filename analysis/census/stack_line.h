#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace kmem {

// One frame of a stack that the kernel printed. The views are into the line.
struct StackLine {
  std::string_view place;     // "f.isra.0+0x1a/0x40", "f", or an address.
  std::string_view function;  // "f.isra.0"; empty for an address.
  std::string_view module;
};

// Takes "f+0x1a/0x40 [fat]", with or without "[<address>]" before it, and what
// decode_stacktrace.sh and syzbot make of that. `line` must be trimmed.
std::optional<StackLine> ParseStackLine(std::string_view line);

// The frames among the lines of `text`, without the marks that old kernels end a stack with.
std::vector<StackLine> ParseStackLines(std::string_view text);

}  // namespace kmem
