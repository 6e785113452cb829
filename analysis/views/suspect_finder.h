#pragma once

#include <vector>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/suspects.h"

namespace kmem {

// The suspects of a capture, for the views that open with them.
class SuspectFinder {
 public:
  explicit SuspectFinder(Replay& replay)
      : replay_(replay),
        levels_(replay.time_span().value_or(TimeRange{0, 0}), replay.carried_since_ns()) {}

  // The observer for a replay that has Levels::Needs.
  Levels& levels() { return levels_; }

  // After that replay. `amounts` is as in SuspectInputs.
  std::vector<Suspect> Find(const Ledger& ledger, const EntryAmounts& amounts = nullptr);
  // Where one command was recorded, replays what the other tasks did meanwhile, and adds the call
  // sites that grew there.
  void AddGrowthElsewhere(KindSet kinds, size_t text_rows, Report& report) const;

 private:
  Replay& replay_;
  Levels levels_;
};

// Says what the recorder could not follow, since a leak there has no row at all.
void NoteBlindSpots(const Replay& replay, KindSet kinds, std::vector<Notice>& notices);

KindSet RecordedKinds(const Replay& replay);

}  // namespace kmem
