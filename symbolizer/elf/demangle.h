#pragma once

#include <string>
#include <string_view>

namespace kmem {

// A C++ name as its source spells it. Any other name, and one that could expand without
// reasonable bound, comes back as it is.
std::string Demangle(std::string_view name);

}  // namespace kmem
