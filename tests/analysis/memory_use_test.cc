// The views caches, timeline and pagemap, and the tables of top.

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "kmem/analysis/query/live_usage.h"
#include "kmem/analysis/views/caches.h"
#include "kmem/analysis/views/pagemap.h"
#include "kmem/analysis/views/timeline.h"
#include "support/capture_builder.h"

namespace kmem {
namespace {

using UseLines = std::vector<std::string>;

template <typename Options>
Report UseReport(Report (*make)(Replay&, const Options&), const CaptureBuilder& builder,
                 const Options& options = {}) {
  Capture capture = builder.Build();
  Replay replay(capture);
  return Held(make(replay, options));
}

CaptureBuilder SomeCaches() {
  CaptureBuilder b;
  b.Kmalloc("quick+0x1", 0x1000, 130, 192).Kfree(0x1000);
  b.Kmalloc("quick+0x1", 0x1000, 130, 192).Kfree(0x1000);
  b.Kmalloc("small+0x1", 0x2000, 128, 128).Kmalloc("roomy+0x1", 0x3000, 400, 512);
  b.CacheAlloc("node+0x1", 0x4000, 48, 48).CacheAlloc("node+0x1", 0x4000, 48, 48);
  b.CacheAlloc("nameless+0x1", 0x5000, 40, 40);
  b.At(5'000'000).CacheFree(0x4000, "node_cache");
  return b;
}

TEST(Caches, SumsEachCache) {
  const Report report = UseReport(MakeCachesReport, SomeCaches());
  EXPECT_EQ(
      RowsAt(report, "caches",
             {"cache", "allocations", "bytes_allocated", "bytes_wasted", "objects_outstanding",
              "short_lived", "inferred_frees"}),
      (UseLines{"kmalloc-512 1 512 112 1 0 0", "kmalloc-192 2 384 124 0 2 0",
                "kmalloc-128 1 128 0 1 0 0", "node_cache 2 96 0 0 0 1", "null 1 40 0 1 0 0"}));
  EXPECT_EQ(RowsAt(report, "size_classes", {"object_bytes", "allocations"}),
            (UseLines{"128 1", "192 2", "512 1"}));
  EXPECT_EQ(RowsAt(report, "sizes", {"up_to_bytes", "allocations"}),
            (UseLines{"64 3", "128 1", "256 2", "512 1"}));
  EXPECT_EQ(RowsAt(report, "churn", {"callsite", "short_lived", "bytes_short_lived"}),
            UseLines{"quick+0x1 2 384"});
}

TEST(Caches, AnInferredFreeGivesNoLifetime) {
  EXPECT_EQ(RowsAt(UseReport(MakeCachesReport, SomeCaches()), "summary",
                   {"lifetimes", "inferred_frees", "objects_outstanding"}),
            UseLines{"[0,2,0,0,1,0,0,0,0] 1 3"});
}

TEST(Caches, FindsRequestsJustAboveAClass) {
  const UseLines keys = {"callsite", "trim_bytes", "smaller_class_bytes", "bytes_saved"};
  EXPECT_EQ(RowsAt(UseReport(MakeCachesReport, SomeCaches()), "near_misses", keys),
            UseLines{"quick+0x1 2 128 128"});
  EXPECT_EQ(
      RowsAt(UseReport(MakeCachesReport, SomeCaches(), {.within_bytes = 144}), "near_misses", keys),
      (UseLines{"roomy+0x1 144 256 256", "quick+0x1 2 128 128"}));
}

TEST(Caches, ProposesNoClassThatTheKernelMayLack) {
  CaptureBuilder b;  // On arm64 the smallest class was long 128.
  b.Kmalloc("tiny", 0x1000, 65, 128);
  EXPECT_TRUE(TableAt(UseReport(MakeCachesReport, b), "near_misses").rows.empty());
}

TEST(Timeline, GivesLevelsThePeakAndItsHolders) {
  CaptureBuilder b;
  b.facts.recording.start_ns = 0;
  b.facts.recording.end_ns = 40'000;
  b.Kmalloc("base+0x1", 0x1000, 64, 64).Kmalloc("spike+0x1", 0x2000, 512, 512).Kfree(0x2000);
  b.PageAlloc("ring+0x1", 8, 1);
  b.At(25'000).Kmalloc("late+0x1", 0x3000, 128, 128).Lose(1).PageFree(9, 0);
  const Report report = UseReport(MakeTimelineReport, b, {.points = 4});
  EXPECT_EQ(RowsAt(report, "points",
                   {"last_ns", "slab_bytes_outstanding", "slab_bytes_peak", "slab_bytes_allocated",
                    "slab_bytes_freed", "page_bytes_outstanding", "loss"}),
            (UseLines{"9999 64 576 576 512 8192 false", "19999 64 64 0 0 8192 false",
                      "29999 192 192 128 0 4096 true", "40000 192 192 0 0 4096 false"}));
  EXPECT_EQ(RowsAt(report, "slab.peak", {"bytes", "time_ns", "bytes_at_end", "trust"}),
            UseLines{"576 2000 192 low"});
  EXPECT_EQ(RowsAt(report, "slab.holders", {"callsite", "bytes", "bytes_at_end"}),
            (UseLines{"spike+0x1 512 0", "base+0x1 64 64"}));
}

TEST(Timeline, HoldersAreThoseOfACopyTakenAtEveryPeak) {
  for (uint32_t seed = 1; seed <= 10; ++seed) {
    std::mt19937 random(seed);
    CaptureBuilder b;
    std::map<uint64_t, std::string> live;
    std::map<uint64_t, std::string> at_peak;
    for (int step = 0; step < 300; ++step) {
      const uint64_t address = 0x1000 + random() % 40 * 64;
      if (live.erase(address) != 0) {
        b.Kfree(address);
        continue;
      }
      b.Kmalloc(live[address] = "site" + std::to_string(random() % 5) + "+0x1", address, 64, 64);
      if (live.size() > at_peak.size()) at_peak = live;
    }
    std::map<std::string, int> counts;
    for (const auto& object : at_peak) ++counts[object.second];
    UseLines expected;
    for (const auto& [site, count] : counts) expected.push_back(site + " " + std::to_string(count));
    UseLines found =
        RowsAt(UseReport(MakeTimelineReport, b), "slab.holders", {"callsite", "objects"});
    std::sort(found.begin(), found.end());
    EXPECT_EQ(found, expected) << "seed " << seed;
  }
}

TEST(Timeline, RefusesAnIntervalThatGivesTooManyPoints) {
  EXPECT_THROW(UseReport(MakeTimelineReport, SomeCaches(), {.interval_ns = 1}), UsageError);
}

TEST(Pagemap, NamesWhoPinsSparseBlocks) {
  CaptureBuilder b;
  b.PageAlloc("lone+0x1", 0, 0).PageAlloc("user+0x1", 256, 8, 1);
  b.PageAlloc("lone+0x1", 512, 0).PageAlloc("inodes+0x1", 520, 1, 2);
  b.PageAlloc("dense+0x1", 1024, 8);
  b.PageAlloc("user+0x1", 1536, 0, 1);
  b.PageAlloc("gone+0x1", 2048, 0).PageFree(2048, 0);
  const Report report = UseReport(MakePagemapReport, b);
  EXPECT_EQ(RowsAt(report, "blocks",
                   {"pfn", "unmovable_pages", "reclaimable_pages", "movable_pages", "pinned",
                    "top_callsite"}),
            (UseLines{"0 1 0 256 true lone+0x1", "512 1 2 0 true inodes+0x1",
                      "1024 256 0 0 false dense+0x1", "1536 0 0 1 false user+0x1"}));
  EXPECT_EQ(RowsAt(report, "pinners", {"callsite", "blocks", "blocks_alone", "bytes_pinned_alone"}),
            (UseLines{"lone+0x1 2 1 2097152", "inodes+0x1 1 0 0"}));
  EXPECT_EQ(RowsAt(report, "summary", {"pinned_blocks", "pinning_pages"}), UseLines{"2 4"});
}

TEST(Pagemap, FollowsALargeBlockThatIsFreedInPieces) {
  CaptureBuilder b;
  b.PageAlloc("huge+0x1", 2048, 11).PageFree(2048, 9).PageFree(3072, 8).PageFree(3072, 0);
  EXPECT_EQ(RowsAt(UseReport(MakePagemapReport, b), "blocks", {"pfn", "unmovable_pages"}),
            (UseLines{"2560 512", "3072 256", "3584 512"}));
}

TEST(Pagemap, ShowsAMovedFolioWhereItIsNow) {
  CaptureBuilder b;
  b.page_layout = PageLayout{.struct_page_size = 64, .ranges = {{0, 4096, 0x100000}}};
  b.Define({.name = "kmem_probe:page_move", .fields = {{"page"}, {"new_page"}}});
  const auto move = [&b](uint64_t from, uint64_t to, uint32_t order) {
    b.Emit("kmem_probe:page_move", {0x100000 + 64 * from, 0x100000 + 64 * to})
        .PageFree(from, order);
  };
  b.PageAlloc("one+0x1", 1, 0, 1).PageAlloc("four+0x1", 4, 2, 1).PageAlloc("still+0x1", 8, 0, 1);
  move(1, 512, 0);
  move(512, 1024, 0);
  move(4, 2048, 2);
  EXPECT_EQ(RowsAt(UseReport(MakePagemapReport, b), "blocks", {"pfn", "movable_pages"}),
            (UseLines{"0 1", "1024 1", "2048 4"}));
}

TEST(Pagemap, AFarPfnIsNoIndex) {
  CaptureBuilder b;
  b.PageAlloc("hotplug+0x1", uint64_t{1} << 50, 0);
  EXPECT_EQ(RowsAt(UseReport(MakePagemapReport, b), "blocks", {"pfn"}),
            UseLines{"1125899906842624"});
}

TEST(Pagemap, FallbacksAndFailuresHaveTheirCallers) {
  CaptureBuilder b;
  b.WithStack({"rmqueue_bulk", "__alloc_pages", "own+0x1"}).Fallback(0, 0, 10, 0, 1, true);
  b.Fallback(512, 2, 3, 0, 1, false).Fallback(520, 2, 3, 0, 1, false);
  b.OnCpu(1).PageAlloc("elsewhere+0x1", 4096, 2);
  b.OnCpu(0).PageAlloc("next+0x1", 512, 2);
  b.PageAlloc("jumbo+0x1", CaptureBuilder::kFailedPfn, 9);
  b.Fallback(1024, 1, 1, 2, 0, false);
  const Report report = UseReport(MakePagemapReport, b);
  EXPECT_EQ(RowsAt(report, "fallbacks",
                   {"callsite", "count", "fragmenting", "changed_ownership", "migratetype",
                    "fallback_migratetype"}),
            (UseLines{"next+0x1 2 2 0 UNMOVABLE MOVABLE", "null 1 1 0 RECLAIMABLE UNMOVABLE",
                      "own+0x1 1 0 1 UNMOVABLE MOVABLE"}));
  EXPECT_EQ(RowsAt(report, "failures", {"callsite", "order", "count", "gfp"}),
            UseLines{"jumbo+0x1 9 1 GFP_KERNEL"});
}

TEST(Pagemap, SaysWhenItAssumesTheBlockSize) {
  CaptureBuilder b;
  b.facts.target.pageblock_order.reset();
  b.PageAlloc("lone+0x1", 0, 0);
  EXPECT_EQ(NoticeKinds(UseReport(MakePagemapReport, b).notices), UseLines{"assumed"});
  EXPECT_TRUE(UseReport(MakePagemapReport, b, {.pageblock_order = 10}).notices.empty());
}

TEST(Pagemap, SumsBuddyinfoOverZones) {
  CaptureBuilder b;
  b.snapshots = {{.files = {{"buddyinfo", "Node 0, zone DMA 1 2\nNode 1, zone Normal 10 20 \n"}}}};
  EXPECT_EQ(RowsAt(UseReport(MakePagemapReport, b), "free_blocks", {"at_start", "at_end"}),
            (UseLines{"11 null", "22 null"}));
}

TEST(MemoryUse, AnEmptyCaptureGivesNoRowsAndNoPercentages) {
  const CaptureBuilder b;
  EXPECT_EQ(RowsAt(UseReport(MakeCachesReport, b), "summary", {"allocations", "waste_percent"}),
            UseLines{"0 null"});
  EXPECT_EQ(RowsAt(UseReport(MakeTimelineReport, b), "slab.peak", {"bytes", "time_ns"}),
            UseLines{"0 null"});
  EXPECT_TRUE(TableAt(UseReport(MakePagemapReport, b), "blocks").rows.empty());
}

TEST(LiveUsage, RatesCoverOneFrameAndLevelsTheWholeRun) {
  LiveUsage usage({});
  SomeCaches().SendTo(usage);
  const UseLines keys = {"allocations_per_second", "bytes_per_second", "bytes_outstanding",
                         "bytes_change", "bytes_wasted"};
  const Report first = usage.NextFrame(500'000'000, 0, true);
  EXPECT_EQ(RowsAt(first, "summary.slab", keys), UseLines{"14 2320 680 680 236"});
  EXPECT_EQ(RowsAt(first, "slab", {"callsite"}),
            (UseLines{"roomy+0x1", "small+0x1", "nameless+0x1", "quick+0x1", "node+0x1"}));
  const Report second = usage.NextFrame(1'000'000'000, 7, true);
  EXPECT_EQ(RowsAt(second, "summary.slab", keys), UseLines{"0 0 680 0 236"});
  EXPECT_EQ(NoticeKinds(second.notices), UseLines{"lost"});
}

TEST(LiveUsage, SortsCachesByWaste) {
  LiveUsage usage({.by = ParseDimensions("cache"), .sort = LiveUsageOptions::Sort::kWaste});
  SomeCaches().SendTo(usage);
  EXPECT_EQ(
      RowsAt(usage.NextFrame(1, 0, true), "slab", {"cache", "bytes_wasted"}),
      (UseLines{"kmalloc-192 124", "kmalloc-512 112", "kmalloc-128 0", "node_cache 0", "null 0"}));
}

}  // namespace
}  // namespace kmem
