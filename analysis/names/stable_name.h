#pragma once

#include <string>
#include <string_view>

namespace kmem {

// A kernel function's name as its source spells it, whatever the compiler, the configuration and
// the architecture made of it: "foo.isra.0" and "foo_noprof" are "foo", and "__arm64_sys_read" is
// "sys_read".
std::string StableFunctionName(std::string_view symbol);

}  // namespace kmem
