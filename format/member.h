#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kmem {

enum class MemberKind {
  kUnknown,  // Of a later writer; to be skipped.
  kMark,
  kFacts,
  kSchemas,
  kLayout,
  kSymbols,  // Arguments: the listing's time.
  kSnapshot,
  kHistory,
  kEvents,  // Arguments: count, first time, last time.
  kObject,
  kPart,  // Arguments: the number of the object's member, and where the part starts and ends.
  kEnd,
  kSeries,  // Arguments: the snapshot's time, and the number of the member that it edits or 0.
  kDump,    // Arguments: its snapshot's member or 0, where the piece starts and ends, and the size.
  kCarried,  // Arguments: as for kEvents.
  kPrehistory,
  kScan,
};

// "00000012-events-4096-1500-2500.zst". The tar header's checksum guards it, and repacking keeps
// it, so it carries what a reader needs before it decompresses anything.
struct MemberName {
  uint64_t number = 0;
  MemberKind kind = MemberKind::kUnknown;
  std::vector<uint64_t> arguments;

  // Empty for a name with no number, which is not part of the capture.
  static std::optional<MemberName> Parse(std::string_view name);
  std::string ToString() const;
};

}  // namespace kmem
