#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace kmem {

// Build-ids in lower-case hex, from the notes in /sys. Empty where the kernel does not show one.
std::optional<std::string> RunningKernelBuildId();
std::optional<std::string> LoadedModuleBuildId(std::string_view module,
                                               const std::string& root = "");

}  // namespace kmem
