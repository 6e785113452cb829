#include "kmem/io/input_file.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "kmem/format/error.h"
#include "kmem/io/file.h"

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

}  // namespace kmem
