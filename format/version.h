#pragma once

#include <cstdint>
#include <string_view>

namespace kmem {

inline constexpr uint64_t kFormatVersion = 1;

// The release of the programs and libraries: "1.0.0".
std::string_view Version();

}  // namespace kmem
