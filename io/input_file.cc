#include "kmem/io/input_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>

#include "kmem/format/error.h"
#include "kmem/io/file.h"

namespace kmem {
namespace {

using FileIdentity = std::pair<uint64_t, uint64_t>;

std::optional<FileIdentity> IdentityOfFile(const UniqueFd& fd) {
  struct stat status {};
  if (fstat(fd.get(), &status) != 0) return std::nullopt;
  return FileIdentity(status.st_dev, status.st_ino);
}

// Without O_NONBLOCK a named pipe would wait for a writer.
UniqueFd OpenFileAgain(const std::string& path) {
  return UniqueFd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

}  // namespace

struct InputFile::Shelved {
  std::optional<FileIdentity> identity;  // Empty if it was copied.
  std::shared_ptr<UniqueFd> copies;
  uint64_t offset = 0;
};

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
  UniqueFd reopened;
  int fd = fd_.get();
  if (shelved_ && shelved_->identity) {
    reopened = OpenFileAgain(name_);
    if (!reopened) throw SystemError(name_, errno, "keep it in place while it is being read");
    if (IdentityOfFile(reopened) != shelved_->identity) {
      throw Error(name_ + ": was replaced while it was being read; try again");
    }
    fd = reopened.get();
  } else if (shelved_) {
    fd = shelved_->copies->get();
    offset += shelved_->offset;
  }
  size_t done = 0;
  while (done < into.size()) {
    const ssize_t count =
        pread(fd, into.data() + done, into.size() - done, static_cast<off_t>(offset + done));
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

FileShelf::FileShelf() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) == 0) descriptors_left_ = limit.rlim_cur / 4;
}

void FileShelf::Add(InputFile& file) {
  if (descriptors_left_ != 0) {
    --descriptors_left_;
    return;
  }
  InputFile::Shelved shelved{IdentityOfFile(file.fd_)};
  if (!shelved.identity || shelved.identity != IdentityOfFile(OpenFileAgain(file.name()))) {
    constexpr uint64_t kStepBytes = 1 << 16;
    if (!copies_) copies_ = std::make_shared<UniqueFd>(MakeTemporaryFile());
    for (uint64_t at = 0; at < file.size(); at += kStepBytes) {
      WriteAll(copies_->get(), file.Read(at, kStepBytes), TemporaryCopyName(file.name()));
    }
    shelved = {std::nullopt, copies_, copied_bytes_};
    copied_bytes_ += file.size();
  }
  file.shelved_ = std::make_shared<const InputFile::Shelved>(std::move(shelved));
  file.fd_ = UniqueFd();
}

}  // namespace kmem
