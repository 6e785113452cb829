#pragma once

#include <unistd.h>

#include <string>

#include "kmem/io/unique_fd.h"

namespace kmem {

// A new file of mode 0600 that destroys no earlier one: that is kept as PATH.old. "-" is standard
// output, and a device or pipe is written as it is.
class OutputFile {
 public:
  enum class Appear {
    kAtOnce,    // For a recording, which must be there after a crash.
    kOnCommit,  // For everything else: until Commit, PATH stays as it was.
  };

  OutputFile(std::string path, Appear appear);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  int fd() const { return fd_.get(); }
  const std::string& name() const { return name_; }  // For messages.
  bool is_terminal() const { return isatty(fd_.get()) != 0; }

  // Waits until what was written is on the disk. Any thread may call it.
  void Sync() const;
  void Commit();

 private:
  void KeepEarlierFile() const;

  std::string name_;
  std::string unfinished_path_;  // Removed unless committed.
  UniqueFd fd_;
};

}  // namespace kmem
