#include "kmem/io/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "kmem/format/error.h"
#include "kmem/io/saved_state.h"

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

bool NameIsTaken(const std::string& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0;
}

std::string FreeNumberedName(const std::string& path) {
  for (int number = 1;; ++number) {
    std::string name = path + "." + std::to_string(number);
    if (!NameIsTaken(name)) return name;
  }
}

bool NamesRegularFile(const std::string& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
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
    KeepEarlierFile(appear);
    fd_ = UniqueFd(open(name_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    is_recording_ = static_cast<bool>(fd_);
    if (fd_) {
      SyncDirectoryOf(name_);
    } else {
      RestoreEarlierFile();
    }
  } else {
    std::string unfinished = name_ + ".XXXXXX";
    fd_ = UniqueFd(mkostemp(unfinished.data(), O_CLOEXEC));
    if (fd_) unfinished_path_ = std::move(unfinished);
  }
  if (!fd_) throw SystemError(name_, errno, kOutputRemedy);
}

OutputFile::~OutputFile() {
  if (!unfinished_path_.empty()) unlink(unfinished_path_.c_str());
  if (is_recording_) SettleRecording();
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
  KeepEarlierFile(Appear::kOnCommit);
  if (std::rename(unfinished_path_.c_str(), name_.c_str()) != 0) {
    RestoreEarlierFile();
    throw SystemError(name_, errno, kOutputRemedy);
  }
  unfinished_path_.clear();
  if (displaced_old_) unlink(std::exchange(kept_apart_, {}).c_str());
  SyncDirectoryOf(name_);
}

void OutputFile::KeepEarlierFile(Appear appear) {
  if (!NameIsTaken(name_)) return;
  const std::string old = name_ + ".old";
  const auto move = [&](const std::string& from, const std::string& to) {
    if (std::rename(from.c_str(), to.c_str()) == 0) return;
    RestoreEarlierFile();
    throw SystemError(from + ": cannot keep the earlier file as " + to, errno, kOutputRemedy);
  };
  std::string place = old;
  if (NamesRegularFile(old)) {
    const SavedState state = InspectSavedFile(name_);
    if (state == SavedState::kEmpty && unlink(name_.c_str()) == 0) return;
    kept_apart_ = FreeNumberedName(old);
    // Only a recording is a failure for want of events.
    if (state == SavedState::kWhole ||
        (state == SavedState::kNoEvents && appear == Appear::kOnCommit)) {
      move(old, kept_apart_);
      displaced_old_ = true;
    } else {
      place = kept_apart_;
    }
  }
  move(name_, place);
  earlier_path_ = std::move(place);
}

// It keeps errno, and overwrites nothing.
void OutputFile::RestoreEarlierFile() {
  const int error_number = errno;
  const auto move_back = [](const std::string& from, const std::string& to) {
    if (!NameIsTaken(to)) std::rename(from.c_str(), to.c_str());
  };
  if (!earlier_path_.empty()) move_back(std::exchange(earlier_path_, {}), name_);
  if (std::exchange(displaced_old_, false)) move_back(kept_apart_, name_ + ".old");
  kept_apart_.clear();
  errno = error_number;
}

void OutputFile::SettleRecording() {
  struct stat ours {};
  struct stat named {};
  if (fstat(fd_.get(), &ours) != 0 || lstat(name_.c_str(), &named) != 0 ||
      ours.st_dev != named.st_dev || ours.st_ino != named.st_ino) {
    return;  // Someone has moved it, and PATH is no longer ours.
  }
  const SavedState state = InspectSavedFile(name_);
  if (state == SavedState::kEmpty || state == SavedState::kDescription) {
    unlink(name_.c_str());
    RestoreEarlierFile();
  } else if (state == SavedState::kWhole && displaced_old_) {
    unlink(kept_apart_.c_str());
  }
}

}  // namespace kmem
