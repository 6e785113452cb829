#include "kmem/analysis/views/diff.h"

#include <gtest/gtest.h>

#include "kmem/analysis/names/stable_name.h"
#include "support/capture_builder.h"

namespace kmem {
namespace {

using DiffLines = std::vector<std::string>;

DiffResult DiffOf(const CaptureBuilder& before, const CaptureBuilder& after,
                  const DiffOptions& options = {}) {
  Capture capture_a = before.Build();
  Capture capture_b = after.Build();
  Replay a(capture_a);
  Replay b(capture_b);
  const DiffResult result = MakeDiffReport(a, b, options);
  return {Held(result.report), result.over_limit};
}

DiffLines SlabChanges(const DiffResult& result) {
  return RowsText(TableAt(result.report, "slab"), {"function", "bytes_change", "status"});
}

TEST(Diff, NamesLoseWhatTheBuildAddedToThem) {
  for (const char* name : {"foo", ".foo", "foo.cold", "foo.isra.0", "foo.constprop.0.isra.0",
                           "foo.llvm.1234", "foo_noprof", "foo_noprof.part.0"}) {
    EXPECT_EQ(StableFunctionName(name), "foo");
  }
  EXPECT_EQ(StableFunctionName("__arm64_sys_mount"), "sys_mount");
  EXPECT_EQ(StableFunctionName("__do_sys_mount.cold"), "sys_mount");
  EXPECT_EQ(StableFunctionName("do_sys_open"), "do_sys_open");
}

TEST(Diff, ANewLeakComesFirstWhateverTheBuild) {
  CaptureBuilder a;
  a.Kmalloc("same.isra.0+0x10", 0x1000, 4096, 4096).Kmalloc("fixed", 0x2000, 2048, 2048);
  a.Kmalloc("leak", 0x3000, 512, 512).Kfree(0x3000).Kmalloc("more [fat]", 0x4000, 32, 32);
  CaptureBuilder b;
  b.Kmalloc("more", 0x1000, 64, 64).Kmalloc("leak", 0x2000, 512, 512);
  b.Kmalloc("same_noprof+0x24", 0x3000, 2048, 2048).Kmalloc("same.cold", 0x4000, 2048, 2048);
  const DiffResult result = DiffOf(a, b);
  EXPECT_EQ(SlabChanges(result),
            (DiffLines{"leak 512 new", "more 32 grew", "fixed -2048 gone", "same 0 same"}));
  EXPECT_EQ(
      RowsText(TableAt(result.report, "summary.slab"), {"bytes_a", "bytes_b", "bytes_change"}),
      DiffLines{"6176 4672 -1504"});
  EXPECT_FALSE(result.over_limit);
}

TEST(Diff, OtherMetricsSeeWhatWasFreed) {
  CaptureBuilder b;
  b.Kmalloc("churn", 0x1000, 100, 128).Kfree(0x1000);
  EXPECT_EQ(SlabChanges(DiffOf({}, b)), DiffLines{"churn 0 same"});
  EXPECT_EQ(SlabChanges(DiffOf({}, b, {.metric = DiffOptions::Metric::kAllocated})),
            DiffLines{"churn 128 new"});
  EXPECT_EQ(SlabChanges(DiffOf({}, b, {.metric = DiffOptions::Metric::kWasted})),
            DiffLines{"churn 28 new"});
}

TEST(Diff, TheLimitAppliesToEachFunctionAndToTheTotal) {
  CaptureBuilder a;
  a.Kmalloc("base", 0x1000, 1000, 1000);
  CaptureBuilder spread = a;
  spread.Kmalloc("x", 0x2000, 50, 50).Kmalloc("y", 0x3000, 50, 50);
  CaptureBuilder masked;
  masked.Kmalloc("x", 0x2000, 100, 100);
  for (const CaptureBuilder* b : {&spread, &masked}) {
    const auto over = [&](const char* limit) {
      return DiffOf(a, *b, {.fail_over = GrowthLimit::Parse(limit).value()}).over_limit;
    };
    EXPECT_TRUE(over("99"));
    EXPECT_FALSE(over("100"));
    EXPECT_TRUE(over("9.9%"));
    EXPECT_FALSE(over("10%"));
  }
  for (const char* text : {"", "%", "-1", "5%%", "lots"}) EXPECT_FALSE(GrowthLimit::Parse(text));
}

TEST(Diff, WhatOneSideDidNotRecordIsNotCompared) {
  CaptureBuilder a;
  a.Define({.name = "kmem:mm_page_alloc"});
  CaptureBuilder b;
  a.Kmalloc("same", 0x100, 8, 8);
  b.Kmalloc("same", 0x100, 8, 8).PageAlloc("ring", 8, 3);
  const DiffResult result = DiffOf(a, b, {.fail_over = GrowthLimit{}});
  EXPECT_FALSE(result.over_limit);
  EXPECT_EQ(NoticeKinds(result.report.notices), DiffLines{"not_compared"});
  EXPECT_THROW(DiffOf(a, b, {.kinds = Kind::kPage, .fail_over = GrowthLimit{}}), Error);
}

}  // namespace
}  // namespace kmem
