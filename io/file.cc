#include "kmem/io/file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "kmem/format/error.h"

namespace kmem {

InputFile::InputFile(UniqueFd fd, std::string name) : fd_(std::move(fd)), name_(std::move(name)) {
  struct stat status {};
  if (fstat(fd_.get(), &status) != 0) throw SystemError(name_, errno);
  size_ = static_cast<uint64_t>(status.st_size);
}

InputFile InputFile::FromBytes(std::string_view bytes, std::string name) {
  UniqueFd fd(memfd_create("kmem", MFD_CLOEXEC));
  if (!fd) fd = MakeTemporaryFile();
  WriteAll(fd.get(), bytes, name);
  return {std::move(fd), std::move(name)};
}

size_t InputFile::ReadAt(uint64_t offset, std::span<char> into) const {
  if (offset >= size_) return 0;
  into = into.first(static_cast<size_t>(std::min<uint64_t>(into.size(), size_ - offset)));
  size_t done = 0;
  while (done < into.size()) {
    const ssize_t count =
        pread(fd_.get(), into.data() + done, into.size() - done, static_cast<off_t>(offset + done));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) throw SystemError(name_, errno, "copy the file again");
    if (count > 0) done += static_cast<size_t>(count);
  }
  return done;
}

std::string InputFile::Read(uint64_t offset, uint64_t count) const {
  count = std::min(count, size_ - std::min(offset, size_));
  if (count > std::string().max_size()) throw std::bad_alloc();
  std::string bytes(static_cast<size_t>(count), '\0');
  bytes.resize(ReadAt(offset, bytes));
  return bytes;
}

std::optional<std::string> TryReadFile(const std::string& path) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd) return std::nullopt;
  // Growing by a fixed step touches no more memory than the file needs.
  constexpr size_t kStep = 16384;
  std::string bytes;
  for (size_t done = 0;;) {
    bytes.resize(done + kStep);
    const ssize_t count = read(fd.get(), bytes.data() + done, kStep);
    if (count < 0 && errno != EINTR) return std::nullopt;
    if (count > 0) done += static_cast<size_t>(count);
    if (count == 0) {
      bytes.resize(done);
      if (done < kStep) bytes.shrink_to_fit();
      return bytes;
    }
  }
}

std::string ReadFile(const std::string& path) {
  std::optional<std::string> bytes = TryReadFile(path);
  if (!bytes) throw SystemError(path, errno);
  return std::move(*bytes);
}

void WriteAll(int fd, std::string_view bytes, const std::string& name) {
  while (!bytes.empty()) {
    const ssize_t count = write(fd, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<size_t>(count));
    } else if (errno == EAGAIN) {
      // Whoever shares an inherited pipe may have made it non-blocking.
      pollfd writable{fd, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      const bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
      throw SystemError(name, errno, full ? "make room, or write elsewhere" : "");
    }
  }
}

UniqueFd MakeTemporaryFile() {
  const char* chosen = std::getenv("TMPDIR");
  for (const char* directory : {chosen, "/tmp"}) {
    if (directory == nullptr || *directory == '\0') continue;
    std::string path = std::string(directory) + "/kmem-XXXXXX";
    UniqueFd fd(mkostemp(path.data(), O_CLOEXEC));
    if (!fd) continue;
    unlink(path.c_str());
    return fd;
  }
  UniqueFd fd(memfd_create("kmem", MFD_CLOEXEC));
  if (!fd) throw SystemError("a temporary file", errno, "set TMPDIR to a writable directory");
  return fd;
}

std::string TemporaryCopyName(const std::string& name) {
  return "the copy of " + name + " in $TMPDIR";
}

}  // namespace kmem
