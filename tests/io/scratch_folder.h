#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <stdexcept>
#include <string>

#include "kmem/format/error.h"
#include "kmem/io/file.h"

namespace kmem {

// A folder that is removed with all that a test has put there.
class ScratchFolder {
 public:
  using Files = std::map<std::string, std::string>;

  ScratchFolder() : path_(std::filesystem::temp_directory_path() / "kmem-test-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

  void Put(const std::string& name, const std::string& content) const {
    std::ofstream(*this / name) << content;
  }

  // The content of each regular file, by its name.
  Files files() const {
    Files all;
    for (const auto& entry : std::filesystem::directory_iterator(path_)) {
      if (entry.is_regular_file()) all[entry.path().filename()] = ReadFile(entry.path());
    }
    return all;
  }

 private:
  std::string path_;
};

// The message that `call` fails with; empty if it does not.
template <typename Call>
std::string ErrorOf(Call call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

}  // namespace kmem
