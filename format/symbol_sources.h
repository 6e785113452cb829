#pragma once

#include <string>

namespace kmem {

// Where the user says that symbols and binaries can be found. An empty path was not given.
struct SymbolSources {
  std::string kallsyms;
  std::string modules;  // A copy of /proc/modules.
  std::string vmlinux;
  std::string symfs;
  std::string buildid_dir;
  bool debuginfod = false;
};

}  // namespace kmem
