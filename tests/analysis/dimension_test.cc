#include <gtest/gtest.h>

#include "kmem/analysis/views/diff.h"
#include "kmem/analysis/views/leaks.h"
#include "kmem/analysis/views/stat.h"
#include "kmem/analysis/views/timeline.h"
#include "support/capture_builder.h"

namespace kmem {
namespace {

using DimensionRows = std::vector<std::string>;

// 1,024 + 128 + 32 bytes of slab, of which the 32 are freed, and two pages.
CaptureBuilder OneOfEverything() {
  CaptureBuilder b;
  b.facts.target.nodes = {{0, {0}}, {1, {1}}};
  b.As(10, "cat").OnCpu(1).WithStack({"fat_new+0x4 [fat]", "outer"});
  b.Kmalloc("fat_new+0x4 [fat]", 0x1000, 1000, 1024);
  b.As(11, "dd").OnCpu(0).WithGfp(CaptureBuilder::kGfpKernel | CaptureBuilder::kGfpZero);
  b.Kmalloc("small+0x1", 0x2000, 100, 128).ForNode(1).Kmalloc("small+0x2", 0x3000, 32, 32);
  return b.Kfree(0x3000).PageAlloc("buffer", 8, 1, 1);
}

DimensionRows StatBy(const char* by, std::vector<std::string> keys, KindSet kinds = Kind::kSlab) {
  Capture capture = OneOfEverything().Build();
  Replay replay(capture);
  keys.emplace_back("bytes_allocated");
  return RowsAt(Held(MakeStatReport(replay, {.kinds = kinds, .rows = {ParseDimensions(by)}})),
                "rows", keys);
}

TEST(Dimension, EachNamesItsRows) {
  using Rows = DimensionRows;
  EXPECT_EQ(StatBy("kind", {"kind"}, {}), (Rows{"page 8192", "slab 1184"}));
  EXPECT_EQ(StatBy("site", {"callsite", "module"}),
            (Rows{"fat_new+0x4 fat 1024", "small+0x1 null 128", "small+0x2 null 32"}));
  EXPECT_EQ(StatBy("function", {"function"}), (Rows{"fat_new 1024", "small 160"}));
  EXPECT_EQ(StatBy("owner", {"function", "module"}), (Rows{"fat_new fat 1024", "small null 160"}));
  EXPECT_EQ(StatBy("owner-module", {"owner_module"}), (Rows{"fat 1024", "null 160"}));
  EXPECT_EQ(StatBy("module", {"module"}), (Rows{"fat 1024", "[kernel] 160"}));
  EXPECT_EQ(StatBy("cache", {"cache"}, {}),
            (Rows{"null 8192", "kmalloc-1k 1024", "kmalloc-128 128", "kmalloc-32 32"}));
  EXPECT_EQ(StatBy("size", {"object_bytes"}), (Rows{"1024 1024", "128 128", "32 32"}));
  EXPECT_EQ(StatBy("order", {"order"}, {}), (Rows{"1 8192", "null 1184"}));
  EXPECT_EQ(StatBy("gfp", {"gfp"}), (Rows{"GFP_KERNEL 1024", "GFP_KERNEL|__GFP_ZERO 160"}));
  EXPECT_EQ(StatBy("migratetype", {"migratetype"}, Kind::kPage), Rows{"MOVABLE 8192"});
  EXPECT_EQ(StatBy("task", {"comm", "pid"}), (Rows{"cat 10 1024", "dd 11 160"}));
  EXPECT_EQ(StatBy("cpu", {"cpu"}), (Rows{"1 1024", "0 160"}));
  EXPECT_EQ(StatBy("node", {"node"}), (Rows{"1 1056", "0 128"}));
}

TEST(Dimension, TwoThatSpellOneKeyGiveItOnce) {
  for (const char* by : {"function,module", "Module, FUNCTION,module"}) {
    EXPECT_EQ(StatBy(by, {"function", "module"}),
              (DimensionRows{"fat_new fat 1024", "small [kernel] 160"}));
  }
  EXPECT_THROW(ParseDimensions("site,colour"), UsageError);
}

uint64_t SumOfColumn(const Report& report, const char* key) {
  uint64_t sum = 0;
  for (const std::string& cell : RowsAt(Held(report), "rows", {key})) sum += std::stoull(cell);
  return sum;
}

TEST(Dimension, EveryPairAddsUpInEveryView) {
  Capture capture = OneOfEverything().Build();
  Capture other = OneOfEverything().Build();
  Replay replay(capture);
  Replay before(other);
  for (const Dimension& first : AllDimensions()) {
    for (const Dimension& second : AllDimensions()) {
      if (&first >= &second) continue;
      SCOPED_TRACE(std::string(first.name) + "," + std::string(second.name));
      const Dimensions by = {&first, &second};
      const Report diff = MakeDiffReport(before, replay, {.by = by}).report;
      EXPECT_EQ(SumOfColumn(diff, "bytes_change"), 0U);
      for (const Report& report :
           {MakeStatReport(replay, {.rows = {by}}), MakeTimelineReport(replay, {.by = by}), diff}) {
        EXPECT_EQ(SumOfColumn(report, "bytes_allocated"), 1184U + 8192);
        EXPECT_EQ(SumOfColumn(report, "bytes_outstanding"), 1152U + 8192);
      }
      EXPECT_EQ(SumOfColumn(MakeLeaksReport(replay, {.by = by}), "bytes_outstanding"),
                1152U + 8192);
    }
  }
}

TEST(Dimension, DiffMatchesStacksAndTasksAcrossBoots) {
  CaptureBuilder a;
  CaptureBuilder b;
  b.Address("shifts_every_other_address");
  a.As(10, "cat").WithStack({"f+0x4", "g+0x8"}).Kmalloc("f+0x4", 0x100, 8, 8);
  b.As(77, "cat").WithStack({"f+0x4", "h+0x8"}).Kmalloc("f+0x4", 0x200, 64, 64);
  b.WithStack({"f.isra.0+0x6", "g+0x10"}).Kmalloc("f.isra.0+0x6", 0x100, 32, 32);
  Capture capture_a = a.Build();
  Capture capture_b = b.Build();
  Replay before(capture_a);
  Replay after(capture_b);
  const Report report = MakeDiffReport(before, after, {.by = ParseDimensions("stack,task")}).report;
  EXPECT_EQ(RowsAt(Held(report), "rows", {"callsite", "comm", "pid", "bytes_a", "bytes_b"}),
            (DimensionRows{"f cat null 0 64", "f cat null 8 32"}));
}

}  // namespace
}  // namespace kmem
