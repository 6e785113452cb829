#include "kmem/analysis/views/leaks.h"

#include <gtest/gtest.h>

#include <functional>

#include "support/capture_builder.h"

namespace kmem {
namespace {

using LeakLines = std::vector<std::string>;
constexpr uint64_t kLeakSecond = 1'000'000'000;

Report LeaksOf(const CaptureBuilder& builder, const LeaksOptions& options = {},
               Filter filter = {}) {
  Capture capture = builder.Build();
  Replay replay(capture, {}, std::move(filter));
  return Held(MakeLeaksReport(replay, options));
}

// A recording of 100 seconds.
CaptureBuilder LongLeakRecording() {
  CaptureBuilder b;
  b.facts.recording.start_ns = 0;
  b.facts.recording.end_ns = 100 * kLeakSecond;
  return b;
}

CaptureBuilder MixedLeaks() {
  CaptureBuilder b = LongLeakRecording();
  b.As(10, "cat").At(10 * kLeakSecond);
  b.WithStack({"keep+0x10", "open"}).Kmalloc("keep+0x10", 0x1000, 100, 128);
  b.As(20, "dd").At(20 * kLeakSecond);
  b.WithStack({"keep+0x10", "read"}).Kmalloc("keep+0x10", 0x2000, 120, 128);
  b.At(30 * kLeakSecond).Kmalloc("keep+0x20", 0x3000, 30, 32);
  b.At(40 * kLeakSecond).CacheAlloc("inode+0x8 [fat]", 0x4000, 700, 704);
  b.CacheAlloc("inode+0x8 [fat]", 0x5000, 700, 704).CacheFree(0x5000, "fat_inode");
  b.Kmalloc("tidy", 0x6000, 8, 8).Kfree(0x6000);
  return b;
}

LeakLines LeaksBy(const char* by, const std::vector<std::string>& keys) {
  return RowsText(TableAt(LeaksOf(MixedLeaks(), {.by = ParseDimensions(by)}), "slab"), keys);
}

TEST(Leaks, ListsSitesByBytesWithTheirAges) {
  EXPECT_EQ(LeaksBy("site", {"callsite", "module", "cache", "objects", "bytes", "oldest_age_ns",
                             "youngest_age_ns", "trust"}),
            (LeakLines{"inode+0x8 fat fat_inode 1 704 60000000000 60000000000 high",
                       "keep+0x10 null kmalloc-128 2 256 90000000000 80000000000 high",
                       "keep+0x20 null kmalloc-32 1 32 70000000000 70000000000 high"}));
}

TEST(Leaks, GroupsInEveryWay) {
  EXPECT_EQ(LeaksBy("function", {"function", "cache", "bytes"}),
            (LeakLines{"inode fat_inode 704", "keep null 288"}));
  EXPECT_EQ(LeaksBy("cache", {"cache", "bytes"}),
            (LeakLines{"fat_inode 704", "kmalloc-128 256", "kmalloc-32 32"}));
  EXPECT_EQ(LeaksBy("module", {"module", "bytes"}), (LeakLines{"fat 704", "[kernel] 288"}));
  EXPECT_EQ(LeaksBy("task", {"comm", "pid", "bytes"}), (LeakLines{"dd 20 864", "cat 10 128"}));
  EXPECT_EQ(LeaksBy("stack", {"callsite", "bytes"}),
            (LeakLines{"inode+0x8 704", "keep+0x10 128", "keep+0x10 128", "keep+0x20 32"}));
}

TEST(Leaks, YoungAndSuppressedMemoryIsStillCounted) {
  LeaksOptions options{.older_ns = 70 * kLeakSecond};
  options.suppressions.Parse("task:cat\nsite:never_*\n", "rules");
  const Report report = LeaksOf(MixedLeaks(), options);
  EXPECT_EQ(RowsText(TableAt(report, "summary.slab"),
                     {"bytes", "bytes_listed", "bytes_suppressed", "bytes_too_young"}),
            LeakLines{"992 160 128 704"});
  EXPECT_EQ(RowsText(TableAt(report, "suppressed"), {"rule", "slab_bytes"}),
            (LeakLines{"site:never_* 0", "task:cat 128"}));
  EXPECT_EQ(RowsText(TableAt(report, "ages"), {"from_age_ns", "slab_bytes"}),
            LeakLines{"60000000000 992"});
}

TEST(Leaks, EachKindOfRuleMatchesItsOwn) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"keep", "288"},       {"site:keep+0x20", "32"},
      {"stack:read", "128"}, {"cache:kmalloc-*", "288"},
      {"module:fat", "704"}, {"site:read", "0"},
      {"# keep\n\n", "0"},   {"\xef\xbb\xbfSITE: inode+0X08/0x40 [fat]  # known\r\n", "704"}};
  for (const auto& [rules, bytes] : cases) {
    LeaksOptions options;
    options.suppressions.Parse(rules, "rules");
    const Report report = LeaksOf(MixedLeaks(), options);
    EXPECT_EQ(CellText(TableAt(report, "summary.slab"), 0, "bytes_suppressed"), bytes) << rules;
  }
}

TEST(Leaks, ALineThatIsNoRuleIsRefusedByItsNumber) {
  for (const char* line : {"sight:keep", "site:", "keep, other", "[fat]x y"}) {
    try {
      Suppressions().Parse(std::string("keep\n") + line, "rules");
      ADD_FAILURE() << line;
    } catch (const Error& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("rules: line 2: ")) << error.what();
    }
  }
}

TEST(Leaks, TellsALeakFromAFilledCacheAndAWorkingSet) {
  CaptureBuilder b = LongLeakRecording();
  for (uint64_t i = 1; i < 100; ++i) {
    b.At(i * kLeakSecond).Kmalloc("leak", 0x100000 + i * 64, 64, 64);
    if (i < 30) b.Kmalloc("filled", 0x200000 + i * 64, 64, 64);
    b.Kmalloc("working", 0x300000 + i * 64, 64, 64);
    if (i > 5) b.Kfree(0x300000 + (i - 5) * 64);
  }
  EXPECT_EQ(RowsText(TableAt(LeaksOf(b), "slab"), {"callsite", "objects", "trend"}),
            (LeakLines{"leak+0x0 99 growing", "filled+0x0 29 settled", "working+0x0 5 recent"}));
}

TEST(Leaks, TheGracePeriodIsNoSignThatGrowthStopped) {
  CaptureBuilder b = LongLeakRecording();
  b.Kmalloc("once", 0x900, 8, 8);
  for (uint64_t i = 1; i <= 20; ++i) b.Kmalloc("leak", 0x1000 * i, 64, 64);
  b.AsOtherTask().At(99 * kLeakSecond).Kfree(0x1000).Kmalloc("other", 0x800, 8, 8);
  EXPECT_EQ(RowsText(TableAt(LeaksOf(b), "slab"), {"objects", "trend", "trust"}),
            (LeakLines{"19 growing high", "1 settled high"}));
  EXPECT_EQ(RowsText(TableAt(LeaksOf(b, {}, FilterOf({{"site", "once"}})), "slab"), {"trend"}),
            LeakLines{"settled"});
}

TEST(Leaks, NorIsThatOfASystemWideRecording) {
  CaptureBuilder b = LongLeakRecording();
  b.facts.recording.scope = {.system_wide = true};
  for (uint64_t i = 1; i <= 20; ++i) {
    b.At(i * kLeakSecond).Kmalloc("leak", 0x1000 * i, 64, 64);
  }
  EXPECT_EQ(RowsText(TableAt(LeaksOf(b), "slab"), {"trend"}), LeakLines{"settled"});
  b.facts.recording.grace_start_ns = 21 * kLeakSecond;
  EXPECT_EQ(RowsText(TableAt(LeaksOf(b), "slab"), {"trend"}), LeakLines{"growing"});
}

TEST(Leaks, AMissedFreeIsNoLeak) {
  CaptureBuilder b;
  b.Kmalloc("rcu", 0x1000, 8, 8).Kmalloc("rcu", 0x1000, 8, 8).Kfree(0x1000);
  EXPECT_TRUE(TableAt(LeaksOf(b), "slab").rows.empty());
}

TEST(Leaks, SaysWhyARowIsNotToBeTrusted) {
  using Change = std::function<void(CaptureBuilder&)>;
  const std::vector<std::pair<Change, const char*>> cases = {
      {[](auto& b) { b.Lose(3); }, "low [lost_events]"},
      {[](auto& b) { b.facts.recording.scope.system_wide = false; }, "low [own_only]"},
      {[](auto& b) { b.facts.recording.scope.system_wide.reset(); }, "medium [scope_unknown]"},
      {[](auto& b) { b.facts.recording.scope.filter = "bytes_req > 4"; }, "low [filtered]"},
      {[](auto& b) { b.facts.recording.scope.cpus = {0}; }, "low [some_cpus]"},
      {[](auto& b) {
         b.facts.recording.scope.cpus = {0, 1};
       },
       "high []"},
      {[](auto& b) { b.Define({.name = "kmem:kfree"}); }, "low [frees_not_recorded]"},
      {[](auto& b) { b.Kmalloc("keep", 0x1000, 8, 8); }, "low [untraced_frees]"},
      {[](auto& b) { b.facts.recording.end_ns = kLeakSecond / 2; }, "medium [young]"}};
  for (const auto& [change, expected] : cases) {
    CaptureBuilder b = LongLeakRecording();
    b.Kmalloc("keep", 0x1000, 8, 8);
    change(b);
    EXPECT_EQ(RowsText(TableAt(LeaksOf(b), "slab"), {"trust", "doubts"}), LeakLines{expected});
  }
}

TEST(Leaks, ALossCountsOnlyUntilThePeriodStarts) {
  CaptureBuilder b = LongLeakRecording();
  b.Lose(5).At(kLeakSecond).Kmalloc("keep", 0x1000, 8, 8);
  EXPECT_EQ(NoticeKinds(LeaksOf(b).notices),
            (LeakLines{"unreliable", "unreliable", "no_snapshots"}));
  EXPECT_EQ(
      RowsText(TableAt(LeaksOf(b, {}, {.time = {.first_ns = kLeakSecond}}), "slab"), {"trust"}),
      LeakLines{"high"});
}

TEST(Leaks, PagesOfTheSlabAllocatorAreMarkedAndNotAdded) {
  CaptureBuilder b;
  b.WithStack({"__alloc_pages", "allocate_slab", "kmem_cache_alloc", "d_alloc+0x9"});
  b.PageAlloc("", 64, 1).CacheAlloc("d_alloc+0x9", 0x1000, 192, 192);
  b.PageAlloc("ring+0x4", 128, 2).PageFree(129, 0);
  const Report report = LeaksOf(b);
  EXPECT_EQ(RowsText(TableAt(report, "page"), {"callsite", "for_slab", "pages", "bytes"}),
            (LeakLines{"ring+0x4 false 3 12288", "d_alloc+0x9 true 2 8192"}));
  EXPECT_EQ(RowsText(TableAt(report, "summary.page"), {"bytes", "bytes_for_slab"}),
            LeakLines{"20480 8192"});
  EXPECT_EQ(CellText(TableAt(report, "summary.slab"), 0, "bytes"), "192");
}

TEST(Leaks, BytesOfPagesAreUnknownWithoutAPageSize) {
  CaptureBuilder b;
  b.facts.target.page_size.reset();
  b.PageAlloc("small+0x4", 1, 0).PageAlloc("wide+0x4", 128, 2);
  EXPECT_EQ(RowsText(TableAt(LeaksOf(b), "page"), {"pages", "bytes"}),
            (LeakLines{"4 null", "1 null"}));
}

TEST(Leaks, SnapshotsShowWhatEventsDoNot) {
  CaptureBuilder b;
  b.Kmalloc("keep", 0x1000, 1000, 1024).CacheAlloc("unnamed", 0x2000, 64, 64);
  const std::string header = "slabinfo - version: 2.1\n# name <active_objs> <num_objs> <objsize>\n";
  const std::string stack = "0x1-0x2 20480 copy_process+0x359/0x1570 pages=4 vmalloc N0=4\n";
  b.snapshots = {
      {Snapshot::Phase::kStart,
       1,
       {{"slabinfo", header + "kmalloc-1k 10 16 1024\nkmalloc-cg-1k 5 16 1024\ndentry 50 63 192\n"},
        {"vmallocinfo", stack + stack},
        {"allocinfo", "allocinfo - version: 1.0\n 100 1 a.c:1 [drv] func:f\n"},
        {"meminfo", "Percpu: 100 kB\nCmaTotal: 64 kB\nCmaFree: 60 kB\nHugePages_Total: 0\n"}}},
      {Snapshot::Phase::kEnd,
       9000,
       {{"slabinfo", header + "kmalloc-1k 11 16 1024\nkmalloc-cg-1k 7 16 1024\ndentry 40 63 192\n"},
        {"vmallocinfo", stack + "0x1-0x2 12288 table+0x1/0x9 [drv] pages=2 vmalloc\n"
                                "0x1-0x2 8192 map+0x1/0x9 phys=0x1000 ioremap\n"
                                "0x1-0x2 8192 unpurged vm_area\n"},
        {"allocinfo", "allocinfo - version: 2.0\n 300 3 a.c:1 [drv] func:f accurate:no\n"},
        {"meminfo", "Percpu: 103 kB\nCmaTotal: 64 kB\nCmaFree: 20 kB\n"}}}};
  const Report report = LeaksOf(b);
  EXPECT_EQ(CellText(TableAt(report, "slab"), 0, "slabinfo_objects_change"), "3");
  EXPECT_EQ(RowsText(TableAt(report, "slabinfo"), {"cache", "bytes_change", "bytes_outstanding"}),
            (LeakLines{"kmalloc-1k 3072 1024", "dentry -1920 0", "null null 64"}));
  EXPECT_EQ(
      RowsText(TableAt(report, "untraced.vmalloc"), {"caller", "areas_change", "bytes_change"}),
      (LeakLines{"table [drv] 1 8192", "copy_process -1 -16384"}));
  EXPECT_EQ(RowsText(TableAt(report, "untraced.meminfo"), {"counter", "bytes_change"}),
            (LeakLines{"CmaUsed 40960", "Percpu 3072"}));
  EXPECT_EQ(RowsText(TableAt(report, "allocinfo"), {"tag", "bytes_change"}),
            LeakLines{"a.c:1 [drv] func:f 200"});
  EXPECT_TRUE(report.notices.empty());
}

TEST(Leaks, AnEmptyCaptureHasNothingOutstanding) {
  const Report report = LeaksOf(CaptureBuilder());
  EXPECT_TRUE(TableAt(report, "slab").rows.empty());
  EXPECT_EQ(RowsText(TableAt(report, "summary.page"), {"objects", "bytes"}), LeakLines{"0 0"});
}

}  // namespace
}  // namespace kmem
