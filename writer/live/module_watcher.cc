#include "kmem/writer/live/module_watcher.h"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "kmem/format/proc_modules.h"

namespace kmem {
namespace {

std::vector<ModuleLoad> ParseLoadedModules(std::string_view text) {
  std::vector<ModuleLoad> modules = ParseProcModules(text).modules;
  // The size counts parts that lie elsewhere: init code and, since Linux 6.4, all data.
  for (size_t i = 0; i + 1 < modules.size(); ++i) {
    modules[i].size = std::min(modules[i].size, modules[i + 1].address - modules[i].address);
  }
  return modules;
}

const ModuleLoad* FindSameModule(const std::vector<ModuleLoad>& by_address,
                                 const ModuleLoad& module) {
  const auto found = std::partition_point(
      by_address.begin(), by_address.end(),
      [&](const ModuleLoad& candidate) { return candidate.address < module.address; });
  const bool same =
      found != by_address.end() && found->address == module.address && found->name == module.name;
  return same ? &*found : nullptr;
}

}  // namespace

ModuleWatcher::ModuleWatcher(const std::string& path)
    : file_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {}

std::string ModuleWatcher::ReadList() const {
  std::string text;
  std::array<char, 4096> block{};
  while (file_) {
    const ssize_t count =
        pread(file_.get(), block.data(), block.size(), static_cast<off_t>(text.size()));
    if (count <= 0) break;
    text.append(block.data(), static_cast<size_t>(count));
  }
  return text;
}

ModuleWatcher::Changes ModuleWatcher::Look() {
  std::vector<ModuleLoad> now = ParseLoadedModules(ReadList());
  Changes changes;
  for (const ModuleLoad& module : loaded_) {
    if (FindSameModule(now, module) == nullptr) changes.unloaded.push_back(module.name);
  }
  std::vector<ModuleLoad> fresh;
  for (size_t i = 0; i < now.size(); ++i) {
    const ModuleLoad* known = FindSameModule(loaded_, now[i]);
    if (known == nullptr) {
      fresh.push_back(now[i]);
      changes.new_names.push_back(now[i].name);
    } else if (i + 1 < now.size() && known->size > now[i + 1].address - known->address) {
      changes.loads.push_back(now[i]);
    } else {
      now[i].size = known->size;
    }
  }
  changes.loads.insert(changes.loads.end(), fresh.begin(), fresh.end());
  loaded_ = std::move(now);
  return changes;
}

}  // namespace kmem
