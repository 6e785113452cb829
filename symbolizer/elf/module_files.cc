#include "kmem/symbolizer/elf/module_files.h"

#include <dirent.h>
#include <sys/stat.h>

#include <algorithm>
#include <memory>

namespace kmem {
namespace {

constexpr size_t kMaxModuleTreeEntries = 200'000;

bool IsRealDirectory(const dirent& entry, const std::string& path) {
  struct stat status {};
  if (entry.d_type != DT_UNKNOWN) return entry.d_type == DT_DIR;
  return lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

}  // namespace

std::string_view UncompressedModulePath(std::string_view path) {
  for (const std::string_view suffix : {".ko.gz", ".ko.xz", ".ko.zst"}) {
    if (path.ends_with(suffix)) return path.substr(0, path.size() - suffix.size() + 3);
  }
  return path;
}

std::string ModuleNameOfFile(std::string_view path) {
  path = UncompressedModulePath(path);
  if (!path.ends_with(".ko")) return {};
  path.remove_suffix(3);
  std::string name(path.substr(path.rfind('/') + 1));
  std::replace(name.begin(), name.end(), '-', '_');
  return name;
}

// Links are not followed: "build" and "source" lead into whole kernel trees.
ModuleFiles ListModuleFiles(const std::string& directory) {
  ModuleFiles files;
  std::vector<std::string> waiting = {""};
  for (size_t entries = 0; !waiting.empty() && entries < kMaxModuleTreeEntries;) {
    const std::string below = std::move(waiting.back());
    waiting.pop_back();
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir((directory + below).c_str()),
                                                      closedir);
    while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
      ++entries;
      if (entry->d_name[0] == '.') continue;
      std::string path = below + "/" + entry->d_name;
      if (IsRealDirectory(*entry, directory + path)) {
        waiting.push_back(std::move(path));
      } else if (const std::string name = ModuleNameOfFile(path); !name.empty()) {
        files[name].push_back(std::move(path));
      }
    }
  }
  for (auto& [name, paths] : files) std::sort(paths.begin(), paths.end());
  return files;
}

}  // namespace kmem
