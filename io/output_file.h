#pragma once

#include <unistd.h>

#include <string>

#include "kmem/io/unique_fd.h"

namespace kmem {

// A new file of mode 0600 that destroys no earlier one: that is kept as PATH.old. "-" is standard
// output, and a device or pipe is written as it is.
//
// A PATH.old is given up only for two that are whole: the file that takes its place, and the new
// one. Otherwise the odd one out is kept as PATH.old.N. A recording that fails before its first
// event leaves the files as they were.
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

  // The PATH.old.N that was needed, or else empty.
  const std::string& kept_apart() const { return kept_apart_; }
  // Whether that was PATH.old, and goes once the new file is whole.
  bool displaced_old() const { return displaced_old_; }

  // Waits until what was written is on the disk. Any thread may call it.
  void Sync() const;
  void Commit();

 private:
  void KeepEarlierFile(Appear appear);
  void RestoreEarlierFile();
  void SettleRecording();

  std::string name_;
  std::string unfinished_path_;  // Removed unless committed.
  std::string earlier_path_;     // Where the file that was at PATH is now.
  std::string kept_apart_;
  bool displaced_old_ = false;
  bool is_recording_ = false;
  UniqueFd fd_;
};

}  // namespace kmem
