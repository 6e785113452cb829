#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/history_record.h"
#include "kmem/io/unique_fd.h"

namespace kmem {

// Follows /proc/modules. Looking makes the kernel allocate nothing, unless a module is new: what
// /sys says of that one is read at once, since it may soon be gone.
class ModuleWatcher {
 public:
  struct Changes {
    std::vector<std::string> departed;
    std::vector<ModuleLoad> arrived;
    std::vector<ModuleLoad> shrunk;     // To make room for an arrival.
    std::optional<ModuleLoad> rebuilt;  // The announced one, in its old place with a new build-id.

    bool operator==(const Changes&) const = default;
  };

  // /proc and /sys are below `root`.
  explicit ModuleWatcher(std::string root = "");

  // Since the last call; at the first, every module is new. `announced` has just been loaded.
  Changes Look(std::string_view announced = {});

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
