#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "kmem/format/history_record.h"
#include "kmem/io/unique_fd.h"

namespace kmem {

// Follows /proc/modules. Looking makes the kernel allocate nothing, unless a module is new: what
// /sys says of that one is read at once, since it may soon be gone.
class ModuleWatcher {
 public:
  struct Changes {
    std::vector<std::string> unloaded;
    // Modules that have to make room for a new one come first, and then the new ones.
    std::vector<ModuleLoad> loads;
    std::vector<std::string> new_names;
  };

  // /proc and /sys are below `root`.
  explicit ModuleWatcher(std::string root = "");

  // Since the last call; at the first, every module is new.
  Changes Look();
  std::vector<ModuleLoad> Loaded() const;

 private:
  struct Module {
    ModuleLoad load;
    uint64_t listed_address = 0;  // Where its memory starts, which may be before its code.
  };

  std::string ReadList() const;
  bool AwaitsSysfs(const std::string& name) const;
  Module Describe(ModuleLoad listed) const;

  std::string root_;
  UniqueFd file_;
  std::deque<Module> loaded_;  // By address.
};

}  // namespace kmem
