#pragma once

#include <cstdio>
#include <string>
#include <utility>

namespace kmem {

// Gathers text and writes it in large pieces. Writing throws Error when it fails, as on a full
// disk. A reader that has gone away (`| head`) is no failure: the rest is dropped.
class Output {
 public:
  // `name` is for messages.
  explicit Output(std::FILE* file, std::string name = "standard output")
      : file_(file), name_(std::move(name)) {}

  // Append to this, and call FlushIfFull now and then and Flush at the end.
  std::string& text() { return text_; }
  void FlushIfFull();
  void Flush();

  // Nobody reads any more, so a long job may stop.
  bool closed() const { return closed_; }

 private:
  std::FILE* file_;
  std::string name_;
  std::string text_;
  bool closed_ = false;
};

}  // namespace kmem
