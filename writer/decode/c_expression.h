#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

namespace kmem {

// The value of an enum constant that the kernel left unresolved in a print format.
using EnumLookup = std::function<std::optional<int64_t>(std::string_view name)>;

// Evaluates a C integer constant expression as a kernel whose long has `word_bytes` would. The
// result is extended to 64 bits as its type asks. Empty if `text` is anything else, is nested too
// deeply, or needs a name that `lookup` (which may be empty) does not know.
std::optional<uint64_t> EvaluateConstant(std::string_view text, uint32_t word_bytes,
                                         const EnumLookup& lookup = {});

}  // namespace kmem
