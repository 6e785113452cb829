#pragma once

#include <span>

namespace kmem {

// kernel/programs.c as an ELF object. The build writes this function.
std::span<const unsigned char> BpfObjectBytes();

}  // namespace kmem
