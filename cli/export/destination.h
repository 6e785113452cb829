#pragma once

#include <cstdio>
#include <memory>
#include <string>

#include "kmem/cli/render/output.h"
#include "kmem/io/output_file.h"

namespace kmem {

// Where an export goes: standard output for "-", or else a file that appears only when it is whole.
class Destination {
 public:
  explicit Destination(const std::string& path);

  bool is_terminal() const { return file_.is_terminal(); }
  Output& output() { return output_; }
  // In place of output(), for a writer that seeks and reads: an empty file. For a pipe or a device
  // it is a temporary one, which Commit copies there.
  int OpenForSeeking();
  std::string seekable_name() const;  // For messages.
  void Commit();

 private:
  struct CloseStream {
    void operator()(std::FILE* stream) const;
  };

  OutputFile file_;
  std::unique_ptr<std::FILE, CloseStream> stream_;
  Output output_;
  UniqueFd scratch_;
};

}  // namespace kmem
