#include "kmem/analysis/views/output_tree.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>

#include "kmem/format/error.h"
#include "kmem/format/text.h"
#include "kmem/io/file.h"

namespace kmem {
namespace {

constexpr std::string_view kTreeRemedy = "choose another directory with -o";

std::string RefusalReason(int error_number) {
  if (error_number == EEXIST) return "it exists already";
  if (error_number == EINVAL) return "it is no plain path";
  if (error_number == ENOTDIR || error_number == ELOOP) return "a link or file is in the way";
  return std::strerror(error_number);
}

}  // namespace

OutputTree::OutputTree(std::string directory) : directory_(std::move(directory)) {
  // As private as the capture that it comes from.
  if (mkdir(directory_.c_str(), 0700) != 0 && errno != EEXIST) {
    throw SystemError(directory_, errno, kTreeRemedy);
  }
  root_ = UniqueFd(open(directory_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!root_) throw SystemError(directory_, errno, kTreeRemedy);
}

std::vector<OutputTree::Refusal> OutputTree::Add(const std::vector<std::string>& paths,
                                                 std::string_view bytes) const {
  std::vector<Refusal> refusals;
  std::optional<Entry> first;
  for (const std::string& path : paths) {
    std::optional<Entry> entry = MakeWayTo(path);
    const bool linked = entry && first &&
                        linkat(first->folder.get(), first->name.c_str(), entry->folder.get(),
                               entry->name.c_str(), 0) == 0;
    if (!linked && (!entry || !Create(*entry, path, bytes))) {
      refusals.push_back({path, RefusalReason(errno)});
    } else if (!first) {
      first = std::move(entry);
    }
  }
  return refusals;
}

std::optional<OutputTree::Entry> OutputTree::MakeWayTo(std::string_view path) const {
  constexpr size_t kDeepestPath = 64;
  std::vector<std::string_view> parts = Split(path, '/');
  std::erase_if(parts, [](std::string_view part) { return part.empty() || part == "."; });
  if (parts.empty() || parts.size() > kDeepestPath || path.size() >= PATH_MAX ||
      path.find('\0') != std::string_view::npos ||
      std::find(parts.begin(), parts.end(), "..") != parts.end()) {
    errno = EINVAL;
    return std::nullopt;
  }
  Entry entry{UniqueFd(fcntl(root_.get(), F_DUPFD_CLOEXEC, 0)), std::string(parts.back())};
  parts.pop_back();
  for (const std::string_view part : parts) {
    const std::string name(part);
    if (mkdirat(entry.folder.get(), name.c_str(), 0755) != 0 && errno != EEXIST) {
      return std::nullopt;
    }
    entry.folder = UniqueFd(
        openat(entry.folder.get(), name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!entry.folder) return std::nullopt;
  }
  return entry;
}

bool OutputTree::Create(const Entry& entry, const std::string& path, std::string_view bytes) const {
  // Not executable: it comes from someone else's machine, and is only for reading.
  const UniqueFd file(openat(entry.folder.get(), entry.name.c_str(),
                             O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  if (!file && (errno == ENOSPC || errno == EROFS || errno == EACCES)) {
    throw SystemError(directory_ + path, errno, kTreeRemedy);
  }
  if (!file) return false;
  try {
    WriteAll(file.get(), bytes, directory_ + path);
  } catch (const Error&) {
    unlinkat(entry.folder.get(), entry.name.c_str(), 0);
    throw;
  }
  return true;
}

}  // namespace kmem
