#include "kmem/io/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "kmem/format/error.h"

namespace kmem {
namespace {

constexpr std::string_view kOutputRemedy = "choose another file with -o";

// A new name survives a crash only once its directory has been synced too.
void SyncDirectoryOf(const std::string& path) {
  const size_t slash = path.rfind('/');
  const std::string directory = slash == std::string::npos ? "." : path.substr(0, slash + 1);
  const UniqueFd fd(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (fd) fsync(fd.get());
}

// /dev/stdout and its like may lead to a regular file, but are not ours to rename.
bool NamesOpenDescriptor(const std::string& path) {
  return path == "/dev/stdout" || path == "/dev/stderr" || path.starts_with("/dev/fd/") ||
         path.starts_with("/proc/self/fd/");
}

}  // namespace

OutputFile::OutputFile(std::string path, Appear appear) : name_(std::move(path)) {
  struct stat status {};
  if (name_ == "-") {
    name_ = "standard output";
    fd_ = UniqueFd(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  } else if (NamesOpenDescriptor(name_) ||
             (stat(name_.c_str(), &status) == 0 && !S_ISREG(status.st_mode))) {
    fd_ = UniqueFd(open(name_.c_str(), O_WRONLY | O_CLOEXEC));
  } else if (appear == Appear::kAtOnce) {
    KeepEarlierFile();
    fd_ = UniqueFd(open(name_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (fd_) SyncDirectoryOf(name_);
  } else {
    std::string unfinished = name_ + ".XXXXXX";
    fd_ = UniqueFd(mkostemp(unfinished.data(), O_CLOEXEC));
    if (fd_) unfinished_path_ = std::move(unfinished);
  }
  if (!fd_) throw SystemError(name_, errno, kOutputRemedy);
}

OutputFile::~OutputFile() {
  if (!unfinished_path_.empty()) unlink(unfinished_path_.c_str());
}

void OutputFile::Sync() const {
  // Pipes, sockets and some devices have nothing to sync.
  if (fdatasync(fd_.get()) != 0 && errno != EINVAL && errno != EROFS) {
    throw SystemError(name_, errno, kOutputRemedy);
  }
}

void OutputFile::Commit() {
  Sync();
  if (unfinished_path_.empty()) return;
  KeepEarlierFile();
  if (std::rename(unfinished_path_.c_str(), name_.c_str()) != 0) {
    throw SystemError(name_, errno, kOutputRemedy);
  }
  unfinished_path_.clear();
  SyncDirectoryOf(name_);
}

void OutputFile::KeepEarlierFile() const {
  const std::string kept = name_ + ".old";
  struct stat status {};
  if (lstat(name_.c_str(), &status) == 0 && std::rename(name_.c_str(), kept.c_str()) != 0) {
    throw SystemError(name_ + ": cannot keep the earlier file as " + kept, errno, kOutputRemedy);
  }
}

}  // namespace kmem
