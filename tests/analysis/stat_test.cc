#include "kmem/analysis/views/stat.h"

#include <gtest/gtest.h>

#include "kmem/analysis/views/overview.h"
#include "kmem/format/text.h"
#include "support/capture_builder.h"

namespace kmem {
namespace {

using StatRows = std::vector<std::string>;

Report StatOf(const CaptureBuilder& builder, const StatOptions& options = {}) {
  Capture capture = builder.Build();
  Replay replay(capture);
  return Held(MakeStatReport(replay, options));
}

// half: 3 hits, 96 bytes, 48 wasted. big: 1 hit, 1024 bytes, 256 wasted. exact: 2 hits, 128 bytes.
CaptureBuilder ThreeSlabSites() {
  CaptureBuilder b;
  b.Kmalloc("half+0x1", 0x100, 16, 32).Kmalloc("half+0x1", 0x200, 16, 32);
  b.Kmalloc("big+0x2 [fat]", 0x300, 768, 1024);
  b.CacheAlloc("exact+0x3", 0x400, 64, 64).CacheAlloc("exact+0x3", 0x500, 64, 64);
  b.Kfree(0x100).OnCpu(1).CacheFree(0x400, "dentry");
  b.Kmalloc("half+0x1", 0x200, 16, 32);  // Infers a free, which is no ping-pong.
  b.Kmalloc("half+0x1", 0, 16, 32).Kmalloc("half+0x1", 0x10, 0, 0).Kfree(0).Kfree(0x900);
  return b;
}

CaptureBuilder PagesOfTwoSites() {
  CaptureBuilder b;
  b.PageAlloc("fault+0x1", 0x10, 0, 1).PageFree(0x10, 0).PageFreeBatched(0x10);
  b.PageAlloc("fault+0x1", 0x10, 0, 1).PageAlloc("fault+0x1", 0x11, 0, 0);
  b.PageAlloc("ring+0x2", 0x20, 2, 0).PageFree(0x21, 0);
  b.PageAlloc("ring+0x2", CaptureBuilder::kFailedPfn, 9, 0).PageFree(0x99, 1);
  return b;
}

TEST(Stat, SumsSlabByCallSiteWorstFragmentationFirst) {
  EXPECT_EQ(RowsAt(StatOf(ThreeSlabSites()), "slab.callers",
                   {"callsite", "module", "hits", "bytes_requested", "bytes_allocated",
                    "bytes_wasted", "waste_percent", "pingpong"}),
            (StatRows{"half+0x1 null 3 48 96 48 50 0", "big+0x2 fat 1 768 1024 256 25 0",
                      "exact+0x3 null 2 128 128 0 0 1"}));
}

TEST(Stat, SlabSummaryAccountsForEveryEvent) {
  const Report report = StatOf(ThreeSlabSites());
  EXPECT_EQ(RowsAt(report, "slab.summary",
                   {"bytes_requested", "bytes_allocated", "bytes_wasted", "bytes_freed",
                    "bytes_outstanding"}),
            StatRows{"944 1248 304 128 1120"});
  EXPECT_EQ(RowsAt(report, "slab.summary",
                   {"allocations", "freed", "inferred_frees", "outstanding", "failures",
                    "zero_size", "frees", "unmatched_frees", "null_frees", "pingpong"}),
            StatRows{"6 2 1 3 1 1 3 1 1 1"});
}

TEST(Stat, SortsByEachSlabKeyAndKeepsTheFirstRows) {
  const auto first_two = [](std::string_view key) {
    StatOptions options;
    options.tables[Kind::kSlab].callers = {{FindStatSortKey(Kind::kSlab, key).value()}, 2};
    return RowsAt(StatOf(ThreeSlabSites(), options), "slab.callers", {"callsite"});
  };
  EXPECT_EQ(first_two("hit"), (StatRows{"half+0x1", "exact+0x3"}));
  EXPECT_EQ(first_two("bytes"), (StatRows{"big+0x2", "exact+0x3"}));
  EXPECT_EQ(first_two("waste"), (StatRows{"big+0x2", "half+0x1"}));
  EXPECT_EQ(first_two("frag"), (StatRows{"half+0x1", "big+0x2"}));
  EXPECT_EQ(first_two("pingpong"), (StatRows{"exact+0x3", "big+0x2"}));  // Ties go by name.
}

TEST(Stat, ComparesFragmentationExactly) {
  constexpr uint64_t kHuge = uint64_t{1} << 60;
  CaptureBuilder b;
  b.CacheAlloc("a+0x1", 0x100, kHuge, 2 * kHuge).CacheAlloc("b+0x1", 0x200, kHuge - 1, 2 * kHuge);
  EXPECT_EQ(RowsAt(StatOf(b), "slab.callers", {"callsite"}), (StatRows{"b+0x1", "a+0x1"}));
}

TEST(Stat, GivingLessThanWasAskedDoesNotHideOtherWaste) {
  CaptureBuilder b;
  b.Kmalloc("a+0x1", 0x100, 48, 32).Kmalloc("a+0x1", 0x200, 20, 32);
  EXPECT_EQ(RowsAt(StatOf(b), "slab.summary", {"bytes_wasted"}), StatRows{"12"});
}

TEST(Stat, SumsSlabByPointer) {
  StatOptions options;
  options.tables[Kind::kSlab].addresses->sort = {UsageKey::kAddress};
  EXPECT_EQ(
      RowsAt(StatOf(ThreeSlabSites(), options), "slab.pointers",
             {"ptr", "hits", "bytes_allocated", "pingpong"}),
      (StatRows{"0x500 1 64 0", "0x400 1 64 1", "0x300 1 1024 0", "0x200 2 64 0", "0x100 1 32 0"}));
}

TEST(Stat, LiveSlabRowsHoldOnlyWhatIsOutstanding) {
  const Report report = StatOf(ThreeSlabSites(), {.live = true});
  EXPECT_EQ(
      RowsAt(report, "slab.callers", {"callsite", "hits", "bytes_requested", "bytes_allocated"}),
      (StatRows{"half+0x1 1 16 32", "big+0x2 1 768 1024", "exact+0x3 1 64 64"}));
  EXPECT_EQ(RowsAt(report, "slab.pointers", {"ptr", "hits"}),
            (StatRows{"0x200 1", "0x300 1", "0x500 1"}));
}

TEST(Stat, CrossNodeFollowsTheTargetsTopology) {
  CaptureBuilder b;
  b.OnCpu(2).Kmalloc("a", 0x100, 8, 8);  // Any node.
  b.ForNode(1).Kmalloc("a", 0x200, 8, 8).ForNode(0).Kmalloc("a", 0x300, 8, 8);
  EXPECT_EQ(RowsAt(StatOf(b), "slab.summary", {"cross_node"}), StatRows{"null"});
  b.facts.target.nodes = {{0, {0}}, {1, {2, 3}}};
  EXPECT_EQ(RowsAt(StatOf(b), "slab.summary", {"cross_node"}), StatRows{"1"});
}

TEST(Stat, RawIpGivesAddresses) {
  CaptureBuilder b;
  b.Kmalloc("a+0x1", 0x100, 8, 8);
  EXPECT_EQ(RowsAt(StatOf(b, {.raw_ip = true}), "slab.callers", {"callsite"}),
            StatRows{Hex(b.Address("a+0x1"))});
}

TEST(Stat, GroupsPagesBySiteOrderMigrateTypeAndFlags) {
  CaptureBuilder b = PagesOfTwoSites();
  b.WithGfp(CaptureBuilder::kGfpKernel | CaptureBuilder::kGfpZero)
      .PageAlloc("fault+0x1", 0x12, 0, 0);
  b.PageAlloc("", 0x30, 1, 2);
  EXPECT_EQ(
      RowsAt(StatOf(b), "page.callers",
             {"callsite", "hits", "bytes", "order", "migratetype", "gfp"}),
      (StatRows{"ring+0x2 1 16384 2 UNMOVABLE GFP_KERNEL", "fault+0x1 2 8192 0 MOVABLE GFP_KERNEL",
                "null 1 8192 1 RECLAIMABLE GFP_KERNEL|__GFP_ZERO",
                "fault+0x1 1 4096 0 UNMOVABLE GFP_KERNEL",
                "fault+0x1 1 4096 0 UNMOVABLE GFP_KERNEL|__GFP_ZERO"}));
}

TEST(Stat, PageSummaryAccountsForEveryEvent) {
  const Report report = StatOf(PagesOfTwoSites());
  EXPECT_EQ(RowsAt(report, "page.summary",
                   {"allocations", "bytes_allocated", "bytes_freed", "bytes_outstanding", "frees",
                    "unmatched_frees", "bytes_unmatched", "failures", "bytes_failed"}),
            StatRows{"4 28672 8192 20480 3 1 8192 1 2097152"});
  EXPECT_EQ(RowsAt(report, "page.orders", {"order", "migratetype", "hits", "bytes"}),
            (StatRows{"0 UNMOVABLE 1 4096", "0 MOVABLE 2 8192", "2 UNMOVABLE 1 16384"}));
}

TEST(Stat, LivePageRowsHoldWhatIsLeftOfEachBlock) {
  CaptureBuilder b = PagesOfTwoSites();
  b.page_layout = PageLayout{56, "user", {{0x10, 0x10, 0x8000}}};
  const Report report = StatOf(b, {.live = true});
  EXPECT_EQ(RowsAt(report, "page.callers", {"callsite", "hits", "bytes"}),
            (StatRows{"ring+0x2 1 12288", "fault+0x1 1 4096", "fault+0x1 1 4096"}));
  // pfn 32 lies beyond the layout.
  EXPECT_EQ(RowsAt(report, "page.pages", {"pfn", "page", "bytes"}),
            (StatRows{"32 null 12288", "16 0x8000 4096", "17 0x8038 4096"}));
}

TEST(Stat, PageBytesAreUnknownWithoutAPageSize) {
  CaptureBuilder b = PagesOfTwoSites();
  b.facts.target.page_size.reset();
  const Report report = StatOf(b);
  EXPECT_EQ(RowsAt(report, "page.summary", {"allocations", "bytes_allocated"}), StatRows{"4 null"});
  EXPECT_EQ(RowsAt(report, "page.callers", {"bytes"}), StatRows(3, "null"));
}

TEST(Stat, NoAllocationsHaveNoPercentage) {
  EXPECT_EQ(RowsAt(StatOf(CaptureBuilder()), "slab.summary", {"allocations", "waste_percent"}),
            StatRows{"0 null"});
}

Report OverviewOf(const CaptureBuilder& builder) {
  Capture capture = builder.Build();
  Replay replay(capture);
  return MakeOverviewReport(replay);
}

TEST(Overview, RanksSlabSitesByWasteAndByWhatTheyHold) {
  const Report report = OverviewOf(ThreeSlabSites());
  EXPECT_EQ(RowsAt(report, "slab.most_wasted", {"callsite", "bytes_wasted"}),
            (StatRows{"big+0x2 256", "half+0x1 48"}));
  EXPECT_EQ(RowsAt(report, "slab.most_outstanding", {"callsite", "objects", "bytes"}),
            (StatRows{"big+0x2 1 1024", "exact+0x3 1 64", "half+0x1 1 32"}));
}

TEST(Overview, JoinsAllPagesOfOneSite) {
  EXPECT_EQ(RowsAt(OverviewOf(PagesOfTwoSites()), "page.most_outstanding",
                   {"callsite", "objects", "bytes"}),
            (StatRows{"ring+0x2 1 12288", "fault+0x1 2 8192"}));
}

}  // namespace
}  // namespace kmem
