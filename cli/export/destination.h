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
  void Commit();

 private:
  struct CloseStream {
    void operator()(std::FILE* stream) const;
  };

  OutputFile file_;
  std::unique_ptr<std::FILE, CloseStream> stream_;
  Output output_;
};

}  // namespace kmem
