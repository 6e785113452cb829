#include "kmem/writer/live/kernel/module_watcher.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "kmem/format/proc_modules.h"
#include "kmem/format/text.h"
#include "kmem/io/file.h"
#include "kmem/writer/objects/running_kernel.h"

namespace kmem {
namespace {

// The s390 loader puts a GOT and a PLT, which the file does not have, before a module's code.
#ifdef __s390__
constexpr bool kTablesPrecedeModuleCode = true;
#else
constexpr bool kTablesPrecedeModuleCode = false;
#endif

// The loader places code first. Gives 0 if /sys shows no section within the module.
uint64_t OffsetOfFirstSection(const std::string& sections, const ModuleLoad& module) {
  uint64_t first = module.size;
  for (const std::string& name : TryListDirectory(sections).value_or(std::vector<std::string>{})) {
    const std::optional<uint64_t> address =
        ParseHex(Trim(TryReadFile(sections + name).value_or("")));
    if (address) first = std::min(first, *address - module.address);
  }
  return first < module.size ? first : 0;
}

}  // namespace

ModuleWatcher::ModuleWatcher(std::string root)
    : root_(std::move(root)),
      file_(open((root_ + "/proc/modules").c_str(), O_RDONLY | O_CLOEXEC)) {}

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

// A module is listed a moment before it gets its sections and then its notes in /sys, and its init
// function runs after that. Only a kernel with kallsyms shows them at all.
bool ModuleWatcher::AwaitsSysfs(const std::string& name) const {
  const auto exists = [&](const std::string& path) {
    return access((root_ + path).c_str(), F_OK) == 0;
  };
  return !exists("/sys/module/" + name + "/notes") && exists("/sys/module") &&
         exists("/proc/kallsyms");
}

ModuleWatcher::Module ModuleWatcher::Describe(ModuleLoad listed) const {
  const uint64_t address = listed.address;
  Module module{std::move(listed), address};
  ModuleLoad& load = module.load;
  load.object_id = LoadedModuleBuildId(load.name, root_).value_or("");
  if (kTablesPrecedeModuleCode) {
    const uint64_t offset =
        OffsetOfFirstSection(root_ + "/sys/module/" + load.name + "/sections/", load);
    load.address += offset;
    load.size -= offset;
  }
  return module;
}

ModuleWatcher::Changes ModuleWatcher::Look(std::string_view announced) {
  const ProcModules list = ParseProcModules(ReadList());
  std::deque<Module> gone = std::exchange(loaded_, {});
  Changes changes;
  for (size_t i = 0; i < list.modules.size(); ++i) {
    const ModuleLoad& listed = list.modules[i];
    const auto has_name = [&](const Module& module) { return module.load.name == listed.name; };
    // A list that changes while it is read can have a name twice.
    if (std::any_of(loaded_.begin(), loaded_.end(), has_name)) continue;
    const auto known = std::find_if(gone.begin(), gone.end(), has_name);
    if (known == gone.end() || known->listed_address != listed.address) {
      if (list.loading.contains(listed.name) && AwaitsSysfs(listed.name)) continue;
      changes.arrived.push_back(loaded_.emplace_back(Describe(listed)).load);
      continue;
    }
    ModuleLoad& load = loaded_.emplace_back(std::move(*known)).load;
    gone.erase(known);
    if (listed.name == announced) {
      ModuleLoad now = Describe(listed).load;
      if (!now.object_id.empty() && now.object_id != load.object_id) {
        changes.rebuilt = load = std::move(now);
      }
    }
    if (i + 1 < list.modules.size() && load.size > list.modules[i + 1].address - load.address) {
      load.size = list.modules[i + 1].address - load.address;
      changes.shrunk.push_back(load);
    }
  }
  for (Module& module : gone) changes.departed.push_back(std::move(module.load.name));
  return changes;
}

}  // namespace kmem
