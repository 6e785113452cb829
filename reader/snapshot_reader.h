#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "kmem/reader/segment.h"

namespace kmem {

// Puts together the snapshots and imported files of one segment, which must outlive it.
class SnapshotReader {
 public:
  explicit SnapshotReader(Segment& segment);

  // Call only one of these, once.
  void ForEachSnapshot(const std::function<void(const Snapshot& snapshot)>& visit);
  void ForEachImportedFile(const std::function<void(InputFile file)>& visit);
  // Checks the series and dump members.
  void Verify();

 private:
  using Pieces = std::vector<Member*>;

  // Of a snapshot or series member, with its dumps; nothing if it is damaged. Series members must
  // be asked for in their order.
  std::optional<Snapshot> Read(Member& member);
  // Returns the file's name, or nothing if a piece is damaged.
  std::optional<std::string> ReadDump(const Pieces& pieces,
                                      const std::function<void(std::string_view bytes)>& take);

  Segment* segment_;
  std::map<uint64_t, std::vector<Pieces>> dumps_;  // Those with every piece, by their owner.
  Snapshot base_;
  uint64_t base_number_ = 0;
};

}  // namespace kmem
