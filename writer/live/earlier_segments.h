#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/error.h"

namespace kmem {

// "run.0007.kmem" for "run.kmem" or "run".
std::string SegmentPath(const std::string& path, std::string_view number);

// Moves the segments that an earlier recording left under a name out of the way of a new one, so
// that NAME.*.kmem is always one recording. They all get one ending that no such segment has yet:
// ".old", or else ".old.1", ".old.2" and so on.
class EarlierSegments {
 public:
  // Throws Error, with nothing moved, if one cannot be moved or is still being written.
  explicit EarlierSegments(const std::string& path);
  EarlierSegments(const EarlierSegments&) = delete;
  EarlierSegments& operator=(const EarlierSegments&) = delete;
  // Moves them back if the new recording has left no segment.
  ~EarlierSegments();

  // Removes the segments of all earlier recordings but the `count` that were written last.
  void KeepNewest(uint64_t count) const;

  // Says where they are now, if there are any.
  std::optional<Notice> notice() const;

 private:
  void MoveBack();

  std::string path_;
  std::string ending_;
  std::vector<std::string> moved_;
};

// Marks a segment as being written, for as long as `fd` is open.
void ClaimSegment(int fd);

}  // namespace kmem
