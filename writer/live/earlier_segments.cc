#include "kmem/writer/live/earlier_segments.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <map>

#include "kmem/format/text.h"
#include "kmem/io/file.h"

namespace kmem {
namespace {

constexpr std::string_view kCaptureSuffix = ".kmem";

std::string_view WithoutCaptureSuffix(std::string_view path) {
  return path.substr(0, path.size() - (path.ends_with(kCaptureSuffix) ? kCaptureSuffix.size() : 0));
}

// The paths of the segments of `path`, by what follows their ".kmem".
std::map<std::string, std::vector<std::string>> ListSegments(const std::string& path) {
  constexpr size_t kFewestDigits = 4;
  const std::string directory = path.substr(0, path.rfind('/') + 1);
  const std::string start = std::string(WithoutCaptureSuffix(path).substr(directory.size())) + ".";
  std::map<std::string, std::vector<std::string>> segments;
  for (const std::string& name :
       TryListDirectory(directory + ".").value_or(std::vector<std::string>{})) {
    if (!name.starts_with(start)) continue;
    const size_t suffix = name.find_first_not_of("0123456789", start.size());
    if (suffix == std::string::npos || suffix < start.size() + kFewestDigits ||
        !std::string_view(name).substr(suffix).starts_with(kCaptureSuffix)) {
      continue;
    }
    segments[name.substr(suffix + kCaptureSuffix.size())].push_back(directory + name);
  }
  return segments;
}

bool SegmentIsClaimed(const std::string& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  return file && flock(file.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

}  // namespace

std::string SegmentPath(const std::string& path, std::string_view number) {
  return fmt::format("{}.{}{}", WithoutCaptureSuffix(path), number, kCaptureSuffix);
}

void ClaimSegment(int fd) { flock(fd, LOCK_EX | LOCK_NB); }

EarlierSegments::EarlierSegments(const std::string& path) : path_(path), ending_(".old") {
  auto segments = ListSegments(path);
  const std::vector<std::string>& earlier = segments[""];
  for (const std::string& segment : earlier) {
    if (!SegmentIsClaimed(segment)) continue;
    throw Error(segment +
                ": another recorder is writing it; stop that one, or choose another name with -o");
  }
  for (int number = 1; segments.contains(ending_); ++number) {
    ending_ = fmt::format(".old.{}", number);
  }
  for (const std::string& segment : earlier) {
    if (std::rename(segment.c_str(), (segment + ending_).c_str()) != 0) {
      const int error_number = errno;
      MoveBack();
      throw SystemError(
          fmt::format("{0}: cannot keep the earlier file as {0}{1}", segment, ending_),
          error_number, "choose another name with -o");
    }
    moved_.push_back(segment);
  }
}

EarlierSegments::~EarlierSegments() {
  if (!moved_.empty() && !ListSegments(path_).contains("")) MoveBack();
}

void EarlierSegments::MoveBack() {
  for (const std::string& segment : moved_) {
    std::rename((segment + ending_).c_str(), segment.c_str());
  }
}

void EarlierSegments::KeepNewest(uint64_t count) const {
  std::multimap<std::pair<int64_t, int64_t>, std::vector<std::string>, std::greater<>> by_age;
  for (const auto& [ending, segments] : ListSegments(path_)) {
    // Any other ending, such as that of a compressed copy, is the user's.
    if (ending != ".old" && !(ending.starts_with(".old.") && ParseDecimal(ending.substr(5))))
      continue;
    std::pair<int64_t, int64_t> latest;
    for (const std::string& segment : segments) {
      struct stat status {};
      stat(segment.c_str(), &status);
      latest = std::max(latest, {status.st_mtim.tv_sec, status.st_mtim.tv_nsec});
    }
    // A board may have no clock that outlives a boot.
    if (ending == ending_) latest.first = INT64_MAX;
    by_age.emplace(latest, segments);
  }
  for (const auto& [time, segments] : by_age) {
    if (count != 0) {
      --count;
      continue;
    }
    for (const std::string& segment : segments) unlink(segment.c_str());
  }
}

std::optional<Notice> EarlierSegments::notice() const {
  if (moved_.empty()) return std::nullopt;
  return Notice{
      "earlier_kept",
      fmt::format("an earlier recording's {} now {}{}; remove {} when done, since no "
                  "later recording will",
                  moved_.size() == 1 ? "segment is" : fmt::format("{} segments are", moved_.size()),
                  SegmentPath(path_, "*"), ending_, moved_.size() == 1 ? "it" : "them")};
}

}  // namespace kmem
