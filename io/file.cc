#include "kmem/io/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <memory>

#include "kmem/format/error.h"

namespace kmem {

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

std::optional<std::vector<std::string>> TryListDirectory(const std::string& path, int base) {
  const int directory = openat(base, path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (directory < 0) return std::nullopt;
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(fdopendir(directory), closedir);
  if (!stream) {
    close(directory);
    return std::nullopt;
  }
  std::vector<std::string> names;
  while (const dirent* entry = readdir(stream.get())) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  std::sort(names.begin(), names.end());
  return names;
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
