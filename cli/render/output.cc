#include "kmem/cli/render/output.h"

#include <cerrno>

#include "kmem/format/error.h"

namespace kmem {

void Output::FlushIfFull() {
  constexpr size_t kPieceBytes = size_t{64} << 10;
  if (text_.size() >= kPieceBytes) Flush();
}

void Output::Flush() {
  if (!closed_ && (std::fwrite(text_.data(), 1, text_.size(), file_) != text_.size() ||
                   std::fflush(file_) != 0)) {
    if (errno != EPIPE) throw SystemError(name_, errno, "make room, or write elsewhere");
    closed_ = true;
    std::clearerr(file_);
  }
  text_.clear();
}

}  // namespace kmem
