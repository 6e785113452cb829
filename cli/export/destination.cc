#include "kmem/cli/export/destination.h"

#include <unistd.h>

#include <cerrno>

#include "kmem/format/error.h"

namespace kmem {
namespace {

std::FILE* OpenExportStream(const OutputFile& file) {
  const int fd = dup(file.fd());
  std::FILE* stream = fd < 0 ? nullptr : fdopen(fd, "w");
  if (stream != nullptr) return stream;
  const int error = errno;
  if (fd >= 0) close(fd);
  throw SystemError(file.name(), error);
}

}  // namespace

// Commit has flushed the stream, and reported any failure.
void Destination::CloseStream::operator()(std::FILE* stream) const {
  static_cast<void>(std::fclose(stream));
}

Destination::Destination(const std::string& path)
    : file_(path, OutputFile::Appear::kOnCommit),
      stream_(OpenExportStream(file_)),
      output_(stream_.get(), file_.name()) {}

void Destination::Commit() {
  output_.Flush();
  file_.Commit();
}

}  // namespace kmem
