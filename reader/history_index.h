#pragma once

#include <array>
#include <functional>
#include <variant>
#include <vector>

#include "kmem/format/history.h"
#include "kmem/reader/segment.h"

namespace kmem {

// Where the history of a capture's segments lies, so that a History can read only the detail that
// it is asked about. The segments must outlive it.
class HistoryIndex {
 public:
  // Checks the segment's members, so that damage is known from the start, and puts a Gap wherever
  // records may be missing. Throws Error if they pass a limit.
  void Add(Segment& segment);
  void Add(HistoryRecord record);
  // Before all else: the records that name what the segment carries.
  void AddPrehistory(Segment& segment);

  // A History::Source. Throws Error if all segments together pass a limit.
  void Read(HistoryDetail detail, const std::function<void(const HistoryRecord&)>& add) const;

 private:
  struct StoredRecords {
    Segment* segment;
    Member* member;
    HistoryDetail least_detail;  // Of any of them.
    uint64_t earlier_ns;         // The latest time before them.
  };

  struct Checked {
    uint64_t records = 0;
    uint64_t bytes = 0;
  };

  // The member's sequence, or nothing if it is damaged. It puts a Gap before one that is not
  // `expected`.
  std::optional<uint64_t> AddMember(Segment& segment, Member& member, uint64_t expected,
                                    Checked& checked);

  std::vector<std::variant<StoredRecords, HistoryRecord>> steps_;
  uint64_t latest_ns_ = 0;
  std::array<uint64_t, 3> records_{};  // By detail.
};

}  // namespace kmem
