#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace kmem {

// The name that the kernel gives the module in a file: "nls_utf8" for "fs/nls-utf8.ko.xz". Empty if
// the file is no module.
std::string ModuleNameOfFile(std::string_view path);

// `path` without the suffix of a compressed module.
std::string_view UncompressedModulePath(std::string_view path);

// The module files below `directory` by module name, as sorted paths from that directory on.
using ModuleFiles = std::map<std::string, std::vector<std::string>, std::less<>>;
ModuleFiles ListModuleFiles(const std::string& directory);

}  // namespace kmem
