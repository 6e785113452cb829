#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kmem/analysis/lifetimes/engine.h"
#include "kmem/analysis/query/dimension.h"
#include "kmem/analysis/query/suspects.h"
#include "kmem/format/sink.h"

namespace kmem {

struct LiveUsageOptions {
  enum class Sort { kOutstanding, kRate, kBytes, kWaste };

  KindSet kinds = Kind::kSlab;
  Dimensions by = ParseDimensions("site");  // Of origins only.
  Sort sort = Sort::kOutstanding;
  Filter filter;  // Of origins only.
};

// The tables of `kmem-archive top`: runs the lifetime engine on events as they come. Its memory
// depends on the number of origins and on what is outstanding, not on how long it runs.
class LiveUsage : public Sink {
 public:
  explicit LiveUsage(LiveUsageOptions options);

  void SetFacts(const Facts& facts) override { facts_ = facts; }
  void SetPageLayout(const PageLayout& layout) override { page_layout_ = layout; }
  void AddSchemas(std::span<const Schema> schemas) override;
  void AddSymbols(const SymbolListing& listing) override { listings_.push_back(listing); }
  void AddHistory(std::span<const HistoryRecord> records) override;
  void AddEvents(const Batch& batch) override;

  // Rates are those since the previous frame, and all else is since the start.
  Report NextFrame(uint64_t elapsed_ns, uint64_t lost_events, bool lost_is_exact);

 private:
  std::vector<Suspect> Suspects(uint64_t elapsed_ns, bool lost);
  void AddTables(const Ledger& ledger, Kind kind, uint64_t interval_ns, Report& report) const;

  LiveUsageOptions options_;
  Facts facts_;
  SchemaSet schemas_;
  std::optional<PageLayout> page_layout_;
  History history_;
  std::vector<SymbolListing> listings_;
  AllocatorFrames allocator_frames_;
  Names names_{listings_, history_};
  Catalog catalog_{names_, history_};
  std::optional<Levels> levels_;
  std::optional<LifetimeEngine> engine_;  // Made at the first events, when the facts are known.
  ById<EntryId, Amounts> shown_;          // By the previous frame.
  uint64_t previous_frame_ns_ = 0;
};

}  // namespace kmem
