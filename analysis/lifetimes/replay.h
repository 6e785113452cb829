#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/lifetimes/allocator_frames.h"
#include "kmem/analysis/lifetimes/blind_spots.h"
#include "kmem/analysis/lifetimes/catalog.h"
#include "kmem/analysis/lifetimes/filter.h"
#include "kmem/analysis/lifetimes/lifetime.h"
#include "kmem/analysis/names/names.h"
#include "kmem/reader/capture.h"

namespace kmem {

// A capture with its names and the user's filter: what a view is computed from.
class Replay {
 public:
  // Reads the capture's snapshots. It is called once, if a run asks for Details::cache.
  using CacheReader = std::vector<KnownCache> (*)(Capture&);

  // `capture` must outlive the replay.
  explicit Replay(Capture& capture, const SymbolSources& sources = {}, Filter filter = {},
                  AllocatorFrames allocator_frames = AllocatorFrames(),
                  CacheReader cache_reader = nullptr);

  Capture& capture() const { return capture_; }
  Names& names() { return names_; }
  Catalog& catalog() { return catalog_; }
  const Filter& filter() const { return filter_; }
  const Target& target() const { return capture_.facts().target; }
  const AllocatorFrames& allocator_frames() const { return allocator_frames_; }

  // The capture's time span within the filter's; empty if there is none. Ages count to its end.
  std::optional<TimeRange> time_span() const;
  std::optional<TimeRange> work_span() const;  // The same, without a grace period.
  // When the allocations of a replay with LifetimeOptions::carried begin, if that is earlier.
  std::optional<uint64_t> carried_since_ns() const;
  // Whether the capture has a schema in that role, that is, whether such events were recorded.
  bool Recorded(EventRole role) const;
  bool Recorded(Kind kind) const;  // Its allocations.
  // Those that a report has a place for: `asked`, but of all kinds only the usual and the recorded.
  KindSet Shown(KindSet asked = {}) const;
  std::vector<UnseenCalls> BlindSpots() const;

  // Runs the events through the lifetime engine. The catalog's ids stay the same from one run to
  // the next. With no observer and no details, much of the work is done on the decoding threads.
  LifetimeTotals Run(const std::vector<LifetimeObserver*>& observers, LifetimeOptions options = {});

  // A replay of what the tasks outside the recording's scope did. It has a catalog of its own.
  std::unique_ptr<Replay> OfOtherTasks() const;

  // The capture's, those of the runs so far, and last the unnamed addresses.
  std::vector<Notice> notices() const;

 private:
  LifetimeTotals RunFiltered(const Filter& filter, const std::vector<LifetimeObserver*>& observers,
                             LifetimeOptions options);
  std::vector<Notice> RunNotices() const;
  std::vector<Notice> FilterNotices() const;

  Capture& capture_;
  SymbolSources sources_;
  Names names_;
  Catalog catalog_;
  Filter filter_;
  AllocatorFrames allocator_frames_;
  CacheReader cache_reader_;
  bool caches_inferred_ = false;
  // Of the last run.
  bool chose_nothing_ = false;
  bool has_pages_ = false;
  bool has_unplaced_areas_ = false;
  EventOddities oddities_;
  std::vector<Notice> of_estimates_;
};

}  // namespace kmem
