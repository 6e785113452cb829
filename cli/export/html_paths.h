#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kmem {

// Takes the folders out of paths, which would tell a page's readers about the machine that made it.
class LocalPaths {
 public:
  // Takes any word of the command line, and remembers the folder if it names a file or a folder.
  void Add(const std::string& word);

  // Also shortens a path before the first ": ", which an import may have stored elsewhere.
  std::string Hide(std::string message) const;

  static std::string_view LastName(std::string_view path);

 private:
  std::vector<std::string> folders_;  // Each ends with a slash. The longest is first.
};

}  // namespace kmem
