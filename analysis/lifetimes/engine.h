#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "kmem/analysis/lifetimes/allocator_frames.h"
#include "kmem/analysis/lifetimes/filter.h"
#include "kmem/analysis/lifetimes/lifetime.h"

namespace kmem {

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

  // Tells the observers what is outstanding now.
  void ReportOutstanding();
  // As they are now. They hold until the next call of Add.
  LifetimeTotals& Totals();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace kmem
