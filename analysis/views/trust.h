#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "kmem/analysis/lifetimes/lifetime.h"
#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/report.h"
#include "kmem/analysis/query/verdict.h"

namespace kmem {

// A reason why memory that seems outstanding may not be.
enum class Doubt : uint8_t {
  kLostEvents,
  kDamaged,
  kEventsLeftOut,
  kOwnOnly,
  kFiltered,
  kSomeCpus,
  kFreesNotRecorded,
  kUntracedFrees,
  // Those from here on lower the trust only to "medium".
  kCut,
  kScopeUnknown,
  kSomeUntracedFrees,
  kLateEvents,
  kYoung,
};

class Doubts {
 public:
  void Add(Doubt doubt) { bits_ |= Bit(doubt); }
  void Add(Doubts more) { bits_ |= more.bits_; }
  bool Has(Doubt doubt) const { return (bits_ & Bit(doubt)) != 0; }
  // Whether frees are known to be missing.
  bool grave() const { return (bits_ & (Bit(Doubt::kCut) - 1)) != 0; }

  const char* Trust() const;  // "high", "medium" or "low"
  Value Keys() const;         // ["lost_events", ...]
  std::string Text() const;   // "lost_events, young"
  std::vector<Reason> GraveReasons() const;
  Doubts Without(Doubts others) const;
  // What each means, at the path "doubts".
  Table Explain() const;

 private:
  static uint32_t Bit(Doubt doubt) { return uint32_t{1} << static_cast<uint32_t>(doubt); }

  uint32_t bits_ = 0;
};

// Counts allocations that the replay met out of time order, and so perhaps after their frees.
class LateAllocations {
 public:
  void OnAllocate(uint64_t time_ns) {
    count_ += time_ns < latest_ns_ ? 1 : 0;
    OnFree(time_ns);
  }
  void OnFree(uint64_t time_ns) { latest_ns_ = std::max(latest_ns_, time_ns); }
  uint64_t count() const { return count_; }

 private:
  uint64_t latest_ns_ = 0;
  uint64_t count_ = 0;
};

// Those that come from how the capture was made. Ask after the replay, which finds the damage.
Doubts RecordingDoubts(Replay& replay, Kind kind);
// The same for a replay with LifetimeOptions::carried.
Doubts DoubtsWithCarried(Replay& replay, Kind kind);

// For a view that cannot scale a sample up. `what` is a plural: "the findings".
void NoteSampleOnly(const Replay& replay, std::string_view what, std::vector<Notice>& notices);

// The notice for grave doubts.
Notice UnreliableNotice(Kind kind, Doubts doubts);

// For each view that shows outstanding bytes: adds that notice if the recording left out frees by
// its design. Loss and damage have notices of their own.
void NoteUnseenFrees(Replay& replay, Kind kind, std::vector<Notice>& notices);

// Adds a notice if none of the allocators that a view was asked for was recorded.
void NoteUnrecorded(const Replay& replay, KindSet asked, std::vector<Notice>& notices);

// Its objects were still allocated, so no free can be missing, and they have no times.
bool IsKmemleakReport(const Capture& capture);

}  // namespace kmem
