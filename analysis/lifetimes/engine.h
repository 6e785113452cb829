#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "kmem/analysis/lifetimes/allocator_frames.h"
#include "kmem/analysis/lifetimes/filter.h"
#include "kmem/analysis/lifetimes/lifetime.h"

namespace kmem {

struct ScanPart;
struct SievedPairs;

// What the engine knows of the recording. All of it must outlive the engine, and may grow between
// batches.
struct EngineInputs {
  const Facts& facts;
  const SchemaSet& schemas;
  const std::optional<PageLayout>& page_layout;
  const History& history;
  const Filter& filter;
  const AllocatorFrames& allocator_frames;
};

// Pairs allocations with frees by the counting rules of spec/FORMAT.md. It does no I/O, so a
// capture, a live recording and a test all feed it alike.
class LifetimeEngine {
 public:
  LifetimeEngine(const EngineInputs& inputs, Catalog& catalog, LifetimeOptions options,
                 std::vector<LifetimeObserver*> observers);
  ~LifetimeEngine();

  // `next`, if given, must be the batch of the next call. With it, a large kmalloc whose two
  // reports straddle the batches still goes to its caller.
  // `pairs` are what a PairSieve took out of the batch. They enter the ledger, but no observer
  // hears of them, and they have no details but the cache.
  void Add(const Batch& batch, const Batch* next = nullptr, const SievedPairs* pairs = nullptr);

  // Before all other batches, with LifetimeOptions::carried.
  void AddCarried(const Batch& batch, const Batch* next);
  // After the last, at `time_ns`. `for_each_part` gives its argument every part of a scan.
  using ScanSource = std::function<void(const std::function<void(const ScanPart&)>&)>;
  void ApplyScan(const ScanSource& for_each_part, uint64_t time_ns);

  // For a recorder, which keeps what is outstanding and no sums. `mark` gives EntryKey::mark for
  // each allocation, and only what is in `samples` is followed. Call it before the first batch.
  using Marker = std::function<uint32_t(const Batch&, const Event&)>;
  void KeepForRecorder(Marker mark, const PerKind<Sampling>& samples);
  size_t CountHeld() const;  // What the filter did not choose is among them.
  // Gives away each chosen allocation. A block comes once for each stretch of `frames` that is left
  // of it, with that stretch's address. The engine is of no use afterwards.
  void Drain(const std::function<void(const Allocation&, const Origin&, uint32_t mark,
                                      uint32_t frames)>& visit);
  size_t entry_count() const;

  // Tells the observers what is outstanding now.
  void ReportOutstanding();
  // As they are now. They hold until the next call of Add.
  LifetimeTotals& Totals();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace kmem
