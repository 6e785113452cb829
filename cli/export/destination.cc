#include "kmem/cli/export/destination.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "kmem/format/error.h"
#include "kmem/io/file.h"
#include "kmem/io/input_file.h"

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

int Destination::OpenForSeeking() {
  struct stat status {};
  if (fstat(file_.fd(), &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0 &&
      (fcntl(file_.fd(), F_GETFL) & (O_ACCMODE | O_APPEND)) == O_RDWR) {
    return file_.fd();
  }
  scratch_ = MakeTemporaryFile();
  return scratch_.get();
}

std::string Destination::seekable_name() const {
  return scratch_ ? TemporaryCopyName(file_.name()) : file_.name();
}

void Destination::Commit() {
  if (scratch_) {
    constexpr uint64_t kPieceBytes = 1 << 20;
    const InputFile whole(std::move(scratch_), TemporaryCopyName(file_.name()));
    for (uint64_t at = 0; at < whole.size() && !output_.closed(); at += kPieceBytes) {
      output_.text() = whole.Read(at, kPieceBytes);
      output_.Flush();
    }
  }
  output_.Flush();
  file_.Commit();
}

}  // namespace kmem
