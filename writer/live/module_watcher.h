#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kmem/format/history_record.h"
#include "kmem/io/unique_fd.h"

namespace kmem {

// Follows /proc/modules. Looking makes the kernel allocate nothing.
class ModuleWatcher {
 public:
  struct Changes {
    std::vector<std::string> unloaded;
    // Modules that have to make room for a new one come first, and then the new ones.
    std::vector<ModuleLoad> loads;
    std::vector<std::string> new_names;
  };

  explicit ModuleWatcher(const std::string& path = "/proc/modules");

  // Since the last call; at the first, every module is new.
  Changes Look();
  const std::vector<ModuleLoad>& loaded() const { return loaded_; }

 private:
  std::string ReadList() const;

  UniqueFd file_;
  std::vector<ModuleLoad> loaded_;  // By address.
};

}  // namespace kmem
