#include "kmem/io/saved_state.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "kmem/format/member.h"
#include "kmem/io/unique_fd.h"

namespace kmem {

SavedState InspectSavedFile(const std::string& path) {
  constexpr uint64_t kBlockBytes = 512;
  constexpr size_t kSizeField = 124;
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) return SavedState::kWhole;
  const auto size = static_cast<uint64_t>(status.st_size);
  if (size == 0) return SavedState::kEmpty;

  bool has_events = false;
  for (uint64_t at = 0; at < size;) {
    std::array<char, kBlockBytes + 1> header{};
    const bool read = pread(file.get(), header.data(), kBlockBytes, static_cast<off_t>(at)) > 0;
    const std::optional<MemberName> member = MemberName::Parse(header.data());
    if (at == 0 && (!member || member->kind != MemberKind::kMark)) return SavedState::kWhole;
    if (!read) return SavedState::kCut;  // What follows is unknown, and may be precious.
    const uint64_t bytes = std::strtoull(&header[kSizeField], nullptr, 8);
    if (!member || bytes > size || at + kBlockBytes + bytes > size) break;
    has_events |= member->kind == MemberKind::kEvents || member->kind == MemberKind::kSeries;
    if (member->kind == MemberKind::kEnd) {
      return has_events ? SavedState::kWhole : SavedState::kNoEvents;
    }
    at += kBlockBytes + (bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
  }
  return has_events ? SavedState::kCut : SavedState::kDescription;
}

}  // namespace kmem
