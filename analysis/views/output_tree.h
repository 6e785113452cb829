#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/io/unique_fd.h"

namespace kmem {

// A directory that takes files under untrusted names. Nothing is written outside it: no link below
// it is followed, and no file that is there already is opened or replaced.
class OutputTree {
 public:
  // Makes the directory if it is missing. Throws Error if it cannot be used.
  explicit OutputTree(std::string directory);

  // Makes one file under each of `paths` that is free and harmless, and returns those that are
  // not, with the reason. Throws Error when the disk is full.
  struct Refusal {
    std::string path;
    std::string reason;
  };
  std::vector<Refusal> Add(const std::vector<std::string>& paths, std::string_view bytes) const;

 private:
  struct Entry {
    UniqueFd folder;
    std::string name;
  };

  // Empty, with errno set, if a folder on the way cannot be made.
  std::optional<Entry> MakeWayTo(std::string_view path) const;
  bool Create(const Entry& entry, const std::string& path, std::string_view bytes) const;

  std::string directory_;
  UniqueFd root_;
};

}  // namespace kmem
