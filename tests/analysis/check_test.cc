#include "kmem/analysis/views/check.h"

#include <gtest/gtest.h>

#include "support/capture_builder.h"

namespace kmem {
namespace {

using CheckLines = std::vector<std::string>;

CheckLines FindingsOf(const CaptureBuilder& builder, const CheckOptions& options = {}) {
  Capture capture = builder.Build();
  Replay replay(capture);
  const CheckResult result = MakeCheckReport(replay, options);
  CheckLines lines = RowsText(TableAt(result.report, "findings"), {"severity", "kind", "count"});
  EXPECT_EQ(result.errors != 0, !lines.empty() && lines.front().starts_with("error"));
  return lines;
}

TEST(Check, OrdinaryUseGivesNoFinding) {
  EXPECT_EQ(FindingsOf(CaptureBuilder()), CheckLines{});
  CaptureBuilder b;
  b.Kfree(0).Kfree(0).Kfree(0x9000).Kmalloc("zero", 0x10, 0, 0).Kfree(0x10).Kfree(0x10);
  b.Kmalloc("a", 0x1000, 8, 8).Kfree(0x1000).Kmalloc("a", 0x1000, 8, 8).Kmalloc("a", 0x1000, 8, 8);
  b.PageAlloc("p", 8, 1).PageFree(8, 0).PageFree(9, 0).PageFree(9, 0);
  b.Kfree(0x1000).AsOtherTask().Kmalloc("b", 0x1000, 8, 8).As(1, "init").Kfree(0x1000);
  EXPECT_EQ(FindingsOf(b), CheckLines{});
}

TEST(Check, FewerBytesThanAskedIsAnErrorEvenAfterALoss) {
  CaptureBuilder b;
  b.Lose(1).Kmalloc("a", 0x1000, 100, 64);
  EXPECT_EQ(FindingsOf(b), CheckLines{"error short_allocation 1"});
}

TEST(Check, KfreeOfACacheObjectDependsOnTheKernel) {
  const auto on = [](std::optional<std::string> release) {
    CaptureBuilder b;
    b.facts.target.release = std::move(release);
    return FindingsOf(b.CacheAlloc("a", 0x1000, 8, 8).Kfree(0x1000));
  };
  EXPECT_EQ(on("5.15.0-91-generic"), CheckLines{"error wrong_free_function 1"});
  EXPECT_EQ(on("6.3.13"), CheckLines{"error wrong_free_function 1"});
  EXPECT_EQ(on("6.4-rc1"), CheckLines{});
  EXPECT_EQ(on("6.12.1"), CheckLines{});
  EXPECT_EQ(on("7.0.0"), CheckLines{});
  EXPECT_EQ(on(std::nullopt), CheckLines{"warning wrong_free_function 1"});
}

TEST(Check, CacheFreeOfAKmallocObjectIsAnErrorOnEveryKernel) {
  CaptureBuilder b;
  b.facts.target.release = "7.2.0";
  b.Kmalloc("a", 0x1000, 8, 8).CacheFree(0x1000, "dentry");
  EXPECT_EQ(FindingsOf(b), CheckLines{"error wrong_free_function 1"});
  EXPECT_EQ(FindingsOf(b.Lose(1)), CheckLines{"warning wrong_free_function 1"});
}

TEST(Check, AFreeToAnotherCacheIsAnError) {
  CaptureBuilder b;
  b.Define(
      {.name = "kmem:kmem_cache_alloc",
       .fields = {
           {"call_site"}, {"ptr"}, {"name", FieldKind::kString}, {"bytes_req"}, {"bytes_alloc"}}});
  for (const char* cache : {"dentry", "filp"}) {
    b.Emit("kmem:kmem_cache_alloc", {b.Address("a"), 0x1000, 0, 8, 8}, {"dentry"});
    b.CacheFree(0x1000, cache);
  }
  EXPECT_EQ(FindingsOf(b), CheckLines{"error wrong_cache 1"});
}

TEST(Check, ARepeatedFreeNamesBothSites) {
  CaptureBuilder b;
  b.Kmalloc("make+0x1", 0x1000, 8, 8).Kfree(0x1000, "first+0x2").Kfree(0x1000, "again+0x3");
  Capture capture = b.Build();
  Replay replay(capture);
  EXPECT_EQ(
      RowsText(TableAt(MakeCheckReport(replay, {}).report, "findings"),
               {"severity", "kind", "callsite", "free_callsite", "first_ns", "first_address"}),
      CheckLines{"error repeated_free make+0x1 again+0x3 3000 0x1000"});
}

TEST(Check, ARepeatedFreeIsInformationWhereAnAllocationMayBeUnseen) {
  const auto twice = [](const char* cache) {
    CaptureBuilder b;
    b.CacheAlloc("a", 0x1000, 8, 8).CacheFree(0x1000, cache).CacheFree(0x1000, cache);
    return b;
  };
  const CheckLines info = {"info repeated_free 1"};
  EXPECT_EQ(FindingsOf(twice("mine")), CheckLines{"error repeated_free 1"});
  EXPECT_EQ(FindingsOf(twice("maple_node")), info);
  EXPECT_EQ(FindingsOf(twice("mine"), {.bulk_caches = {"mi*"}}), info);
  EXPECT_EQ(FindingsOf(twice("mine").Lose(1)), info);
  CaptureBuilder filtered = twice("mine");
  filtered.facts.recording.scope.filter = "comm == cat";
  EXPECT_EQ(FindingsOf(filtered), info);
}

TEST(Check, AFreeThatIsReportedAfterTheReuseIsNoError) {
  CaptureBuilder b;
  b.CacheAlloc("a", 0x1000, 8, 8).OnCpu(1).CacheAlloc("a", 0x1000, 8, 8);
  b.OnCpu(0).CacheFree(0x1000, "mine").OnCpu(1).CacheFree(0x1000, "mine");
  EXPECT_EQ(FindingsOf(b), CheckLines{"info repeated_free 1"});
}

TEST(Check, AnAllocationThatCameLateMakesNoError) {
  CaptureBuilder b;
  b.batch_events = 1;
  b.Kmalloc("a", 0x1000, 8, 8).Kfree(0x1000).At(9000).Kfree(0x1000);
  b.At(5000).Kmalloc("a", 0x1000, 8, 8);
  EXPECT_EQ(FindingsOf(b), CheckLines{"warning repeated_free 1"});
}

TEST(Check, WrongOrdersAndFailuresAreNoErrors) {
  CaptureBuilder b;
  b.PageAlloc("p", 8, 0).PageFree(8, 2).Kmalloc("a", 0, 64, 0);
  EXPECT_EQ(FindingsOf(b), (CheckLines{"warning wrong_order 1", "info failed_allocation 1"}));
}

}  // namespace
}  // namespace kmem
