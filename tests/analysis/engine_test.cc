#include <gtest/gtest.h>

#include <map>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/format/bytes.h"
#include "support/capture_builder.h"

namespace kmem {
namespace {

using BytesBySite = std::map<std::string, uint64_t>;

struct EngineOutcome : LifetimeObserver {
  explicit EngineOutcome(const CaptureBuilder& builder, Filter filter = {})
      : capture(builder.Build()), replay(capture, {}, std::move(filter)) {
    totals = replay.Run({this});
  }

  void OnOutstanding(const Allocation& /*allocation*/, const Origin& origin,
                     Portion portion) override {
    held[replay.catalog().site(origin.site).Function().value_or("unknown")] += portion.bytes;
  }

  Capture capture;
  Replay replay;
  LifetimeTotals totals;
  BytesBySite held;
};

TEST(Engine, AnAddressHandedOutAgainInfersAFree) {
  CaptureBuilder b;
  const EngineOutcome out(b.Kmalloc("a", 0x100, 8, 8).Kmalloc("a", 0x100, 8, 8).Kfree(0x100));
  EXPECT_EQ(out.held, BytesBySite());
  EXPECT_EQ(out.totals[Kind::kSlab].inferred_frees, 1U);
  EXPECT_EQ(out.totals[Kind::kSlab].bytes_freed, 16U);
}

TEST(Engine, AFreeStoredEarlierButLaterInTimeStillPairs) {
  CaptureBuilder b;
  b.At(9000).OnCpu(1).Kfree(0x100).At(2000).OnCpu(0).As(7, "other").Kmalloc("a", 0x100, 8, 8);
  const EngineOutcome out(b);
  EXPECT_EQ(out.totals[Kind::kSlab].frees, 1U);
  EXPECT_EQ(out.totals[Kind::kSlab].unmatched_frees, 0U);
}

TEST(Engine, SentinelsAreFailuresOrNothing) {
  CaptureBuilder b;
  b.Kmalloc("a", 0, 8, 8).Kmalloc("a", 0x10, 0, 0).Kfree(0).Kfree(0x10);
  b.PageAlloc("p", CaptureBuilder::kFailedPfn, 3).PageAlloc("high", 0xffffffff, 0);
  const EngineOutcome out(b);
  EXPECT_EQ(out.totals[Kind::kSlab].allocations, 0U);
  EXPECT_EQ(out.totals[Kind::kSlab].failures, 1U);
  EXPECT_EQ(out.totals[Kind::kSlab].unmatched_frees, 0U);
  EXPECT_EQ(out.totals.zero_size, 1U);
  EXPECT_EQ(out.totals[Kind::kPage].failures, 1U);
  EXPECT_EQ(out.held, (BytesBySite{{"high", 4096}}));
}

TEST(Engine, AllOnesInAFourBytePfnIsAFailure) {
  CaptureBuilder b;
  b.Define({.name = "kmem:mm_page_alloc", .fields = {{.name = "pfn", .size = 4}, {"order"}}});
  const EngineOutcome out(b.Emit("kmem:mm_page_alloc", {0xffffffff, 2}));
  EXPECT_EQ(out.totals[Kind::kPage].failures, 1U);
  EXPECT_EQ(out.totals[Kind::kPage].bytes_outstanding, 0U);
}

TEST(Engine, ALargeKmallocReportedTwiceCountsOnceForItsCaller) {
  for (const size_t batch_events : {1, 2, 1000}) {
    CaptureBuilder b;
    b.batch_events = batch_events;
    b.Kfree(0)
        .Kmalloc("__kmalloc_noprof", 0x4000, 9000, 16384)
        .Kmalloc("caller", 0x4000, 9000, 16384);
    const EngineOutcome out(b);
    EXPECT_EQ(out.totals[Kind::kSlab].allocations, 1U);
    EXPECT_EQ(out.held, (BytesBySite{{"caller", 16384}})) << batch_events;
  }
}

TEST(Engine, ATimeRangeThatSplitsALargeKmallocDoesNotShiftLaterPairs) {
  CaptureBuilder b;
  for (int i = 0; i < 5; ++i) {
    b.Kmalloc("__kmalloc_noprof", 0x4000, 9000, 16384).Kmalloc("caller", 0x4000, 9000, 16384);
  }
  const uint64_t first_ns = b.Build().time_span()->first_ns;
  const EngineOutcome out(b, {.time = {first_ns + 1, UINT64_MAX}});
  EXPECT_EQ(out.totals[Kind::kSlab].allocations, 5U);
  uint64_t entries = 0;
  for (const EntryId id : out.totals.ledger.ids()) {
    entries += out.totals.ledger.amounts(id).allocations != 0 ? 1 : 0;
  }
  EXPECT_EQ(entries, 1U);
}

TEST(Engine, LargeKmallocsOfTwoThreadsOrWithAFreeBetweenCountTwice) {
  CaptureBuilder b;
  b.Kmalloc("a", 0x4000, 9000, 16384).Kfree(0x4000).Kmalloc("b", 0x4000, 9000, 16384);
  b.As(2, "two").Kmalloc("c", 0x4000, 9000, 16384);
  EXPECT_EQ(EngineOutcome(b).totals[Kind::kSlab].allocations, 3U);
}

TEST(Engine, ABlockMayBeFreedInPiecesAndBatchedFreesRepeat) {
  CaptureBuilder b;
  b.PageAlloc("big", 64, 3).PageFreeBatched(65).PageFree(65, 0).PageAlloc("small", 68, 1);
  const EngineOutcome out(b);
  EXPECT_EQ(out.held, (BytesBySite{{"big", 5 * 4096}, {"small", 2 * 4096}}));
  EXPECT_EQ(out.totals[Kind::kPage].free_events, 1U);
}

TEST(Engine, APfnAboveTheLayoutIsPairedAndFlagged) {
  CaptureBuilder b;
  b.page_layout = PageLayout{64, "user", {{0, 100, 0x1000}}};
  const EngineOutcome out(b.PageAlloc("hotplug", 1ULL << 40, 0).PageFree(1ULL << 40, 0));
  EXPECT_EQ(out.totals[Kind::kPage].frees, 1U);
  EXPECT_EQ(NoticeKinds(out.replay.notices()), std::vector<std::string>{"outside_page_layout"});
}

TEST(Engine, APagesCallerIsTheFirstFrameOutsideTheAllocators) {
  CaptureBuilder b;
  b.WithStack({"__alloc_frozen_pages_noprof", "allocate_slab", "___slab_alloc.constprop.0",
               "kmem_cache_alloc_noprof", "alloc_page_buffers", "outer"})
      .PageAlloc("", 1, 0);
  b.WithStack({"__alloc_pages", "alloc_pages_mpol"}).PageAlloc("", 2, 0);
  b.WithStack({"frames_before_this_were_lost"}).PageAlloc("", 3, 0).PageAlloc("", 4, 0);
  EXPECT_EQ(EngineOutcome(b).held,
            (BytesBySite{{"alloc_page_buffers", 4096}, {"unknown", 3 * 4096}}));
}

TEST(Engine, OtherTasksEndLifetimesAndEnterNoTotal) {
  CaptureBuilder b;
  b.Kmalloc("a", 0x100, 8, 8).Kmalloc("a", 0x200, 8, 8).Kmalloc("kept", 0x300, 8, 8);
  b.AsOtherTask().Kfree(0x100).Kmalloc("theirs", 0x200, 8, 8).Kfree(0x900);
  EngineOutcome out(b);
  EXPECT_EQ(out.held, (BytesBySite{{"kept", 8}}));
  EXPECT_EQ(out.totals[Kind::kSlab].allocations, 3U);
  EXPECT_EQ(out.totals[Kind::kSlab].unmatched_frees, 0U);
  EXPECT_EQ(out.capture.Totals().total(), 3U);
}

TEST(Engine, FiltersChooseAllocationsAndFreesAlwaysApply) {
  CaptureBuilder b;
  b.As(5, "cat").Kmalloc("freed", 0x100, 8, 8).Kmalloc("kept", 0x200, 8, 8);
  b.As(6, "rcu").Kfree(0x100).Kmalloc("unchosen", 0x300, 8, 8).At(9000).Kfree(0x200);
  EXPECT_EQ(EngineOutcome(b, {.time = {0, 8999}, .comms = {"c*"}}).held,
            (BytesBySite{{"kept", 8}}));
}

TEST(Engine, ACacheIsInferredFromItsSitesFreesEvenForAFilter) {
  CaptureBuilder b;
  b.CacheAlloc("d_alloc", 0x100, 192, 192).CacheAlloc("d_alloc", 0x200, 192, 192);
  b.CacheAlloc("mixed", 0x300, 8, 8)
      .CacheAlloc("mixed", 0x400, 8, 8)
      .CacheAlloc("mixed", 0x500, 8, 8);
  b.CacheFree(0x200, "dentry").CacheFree(0x300, "dentry").CacheFree(0x400, "other");
  EXPECT_EQ(EngineOutcome(b, FilterOf({{"cache", "dentry"}})).held,
            (BytesBySite{{"d_alloc", 192}}));
}

TEST(Engine, CrossNodeGoesByTheTargetsTopologyAndAnyNodeIsNot) {
  CaptureBuilder b;
  b.facts.target.nodes = {{0, {0}}, {1, {2, 3}}};
  b.OnCpu(3).Kmalloc("a", 0x100, 8, 8).ForNode(1).Kmalloc("a", 0x200, 8, 8);
  EXPECT_EQ(EngineOutcome(b.ForNode(0).Kmalloc("a", 0x300, 8, 8)).totals.cross_node, 1U);
}

}  // namespace
}  // namespace kmem
