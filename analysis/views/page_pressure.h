#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/grouping.h"

namespace kmem {

// The signs that the page allocator is short of blocks: requests that fell back on another
// migrate type (mm_page_alloc_extfrag), and requests that failed.
class PagePressure {
 public:
  // `replay` must outlive this object.
  PagePressure(Replay& replay, uint32_t pageblock_order);

  void OnEvent(const Batch& batch, const Event& event);
  void OnFailure(const Allocation& attempt, const Origin& origin);
  // Call it after the last event.
  void Finish();

  const Grouping& by_site() const { return by_site_; }
  uint64_t fallbacks() const;
  uint64_t fragmenting_fallbacks() const;
  Table FallbacksTable(size_t text_rows) const;
  Table FailuresTable(size_t text_rows) const;

 private:
  // Where a schema keeps what this class reads.
  struct Fields {
    EventRole role = EventRole::kOther;
    std::optional<uint32_t> order, migratetype, from_order, from_migratetype, change_ownership;
  };
  struct Fallback {
    Origin request;
    Task task;
    uint64_t time_ns = 0;
    std::optional<int32_t> from_migratetype;
    bool fragmenting = false;
    bool took_block = false;
  };
  struct FallbackSum {
    uint64_t count = 0;
    uint64_t fragmenting = 0;
    uint64_t took_block = 0;
  };
  struct FailureSum {
    uint64_t count = 0;
    TimeRange time{UINT64_MAX, 0};
  };
  using FallbackKey = std::tuple<RowKey, uint32_t, std::optional<int32_t>, std::optional<int32_t>>;

  void OnFallback(const Batch& batch, const Event& event, const Fields& fields);
  void OnPageAllocation(const Batch& batch, const Event& event, const Fields& fields);
  void NameCaller(Fallback& fallback, const Batch& batch, const Event& event);
  void Count(const Fallback& fallback);

  Replay& replay_;
  Grouping by_site_;
  uint32_t pageblock_order_;
  std::vector<Fields> fields_;  // By SchemaId.
  // By CPU: fallbacks with no stack, which wait for the allocation that they were part of.
  std::map<uint32_t, std::vector<Fallback>> waiting_;
  std::map<FallbackKey, FallbackSum> fallbacks_;
  std::map<OriginId, FailureSum> failures_;
};

}  // namespace kmem
