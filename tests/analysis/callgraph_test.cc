#include "kmem/analysis/views/callgraph.h"

#include <gtest/gtest.h>

#include "kmem/analysis/views/dashboard.h"
#include "kmem/format/limits.h"
#include "support/capture_builder.h"

namespace kmem {
namespace {

class CallgraphTest : public testing::Test {
 protected:
  using Rows = std::vector<std::string>;

  // A kmalloc by the first function of `stack`, below which the allocator has a frame.
  void Allocate(Rows stack, uint64_t bytes, uint64_t wasted = 0) {
    const std::string site = stack.front();
    stack.insert(stack.begin(), "__kmalloc+0x4");
    builder_.WithStack(stack).Kmalloc(site, ++pointer_ << 12, bytes - wasted, bytes);
  }

  Report Make(const CallgraphOptions& options = {}) const {
    Capture capture = builder_.Build();
    Replay replay(capture);
    return Held(MakeCallgraphReport(replay, options));
  }

  Rows Functions(const CallgraphOptions& options = {}, const char* path = "slab.functions") const {
    return RowsText(TableAt(Make(options), path), {"function", "self", "inclusive"});
  }

  Rows Tree(const char* path, const CallgraphOptions& options = {}) const {
    return RowsText(TableAt(Make(options), path),
                    {"depth", "function", "inclusive", "self", "folded_branches"});
  }

  void AllocateThroughAFork() {
    Allocate({"a+0x8", "read+0x8", "entry+0x8"}, 600);
    Allocate({"b+0x8", "read+0x10", "entry+0x8"}, 300);
    Allocate({"a+0x10", "write+0x8", "entry+0x8"}, 60);
    Allocate({"entry+0x20"}, 40);
  }

  CaptureBuilder builder_;
  uint64_t pointer_ = 0;
};

TEST_F(CallgraphTest, AnAllocationCountsOnceForAFunctionThatRecurs) {
  Allocate({"a+0x8", "b+0x8", "a+0x10", "b+0x8"}, 100);
  Allocate({"c+0x8"}, 300);
  EXPECT_EQ(Functions(), (Rows{"c 300 300", "a 100 100", "b 0 100"}));
  const Report report = Make();
  const Table& table = TableAt(report, "slab.functions");
  EXPECT_EQ(std::stod(CellText(table, 1, "inclusive_percent")), 25);
  EXPECT_EQ(std::stod(CellText(table, 0, "self_percent")), 75);
  EXPECT_EQ(std::stod(CellText(table, 1, "self_percent")), 25);
}

TEST_F(CallgraphTest, CalleesRunFromTheOutermostCallerWithTheHeaviestFirst) {
  AllocateThroughAFork();
  EXPECT_EQ(Tree("slab.callees"), (Rows{"0 entry 1000 40 0", "1 read 900 0 0", "2 a 600 600 0",
                                        "2 b 300 300 0", "1 write 60 0 0", "2 a 60 60 0"}));
}

TEST_F(CallgraphTest, CallersRunFromTheCallSite) {
  AllocateThroughAFork();
  EXPECT_EQ(Tree("slab.callers"), (Rows{"0 a 660 0 0", "1 read 600 0 0", "2 entry 600 600 0",
                                        "1 write 60 0 0", "2 entry 60 60 0", "0 b 300 0 0",
                                        "1 read 300 0 0", "2 entry 300 300 0", "0 entry 40 40 0"}));
}

TEST_F(CallgraphTest, OnlyAForkIndentsTheText) {
  AllocateThroughAFork();
  const Report report = Make();
  Rows lines;
  for (const auto& row : TableAt(report, "slab.callees").rows) {
    lines.push_back(std::get<std::string>(row.back().data));
  }
  EXPECT_EQ(lines, (Rows{"entry", "  |- read", "  |  |- a", "  |  `- b", "  `- write", "     a"}));
}

TEST_F(CallgraphTest, SmallAndDeepBranchesAreFoldedAndStillAddUp) {
  AllocateThroughAFork();
  EXPECT_EQ(Tree("slab.callees", {.threshold_percent = 60}),
            (Rows{"0 entry 1000 40 0", "1 read 900 0 0", "2 a 600 600 0", "2 null 300 300 1",
                  "1 null 60 60 1"}));
  EXPECT_EQ(Tree("slab.callees", {.depth = 1}), (Rows{"0 entry 1000 40 0", "1 null 960 960 2"}));
  EXPECT_EQ(TableAt(Make({.threshold_percent = 60}), "slab.callees").note,
            "Branches under 60% of this tree are folded; --threshold 0 shows all.");
  EXPECT_EQ(TableAt(Make({.threshold_percent = 1}), "slab.callees").note, "");
}

TEST_F(CallgraphTest, TreesStartAtAChosenFunction) {
  AllocateThroughAFork();
  EXPECT_EQ(Tree("slab.callees", {.functions = {"re?d"}}),
            (Rows{"0 read 900 0 0", "1 a 600 600 0", "1 b 300 300 0"}));
  EXPECT_EQ(Tree("slab.callers", {.functions = {"read"}}),
            (Rows{"0 read 900 0 0", "1 entry 900 900 0"}));
  EXPECT_EQ(NoticeKinds(Make({.functions = {"absent"}}).notices), Rows{"no_match"});
}

TEST_F(CallgraphTest, OffsetsTellCallsApart) {
  AllocateThroughAFork();
  EXPECT_EQ(Tree("slab.callees", {.detail = FrameDetail::kOffset, .functions = {"read"}}),
            (Rows{"0 read+0x8 600 0 0", "1 a+0x8 600 600 0", "0 read+0x10 300 0 0",
                  "1 b+0x8 300 300 0"}));
}

TEST_F(CallgraphTest, EachWeightRanksItsOwnWay) {
  Allocate({"big+0x8"}, 4096);
  builder_.Kfree(pointer_ << 12);
  Allocate({"wasteful+0x8"}, 128, 60);
  for (int i = 0; i < 3; ++i) Allocate({"busy+0x8"}, 64, 1);
  EXPECT_EQ(Functions(), (Rows{"big 4096 4096", "busy 192 192", "wasteful 128 128"}));
  EXPECT_EQ(Functions({.weight = GraphWeight::kWaste}), (Rows{"wasteful 60 60", "busy 3 3"}));
  EXPECT_EQ(Functions({.weight = GraphWeight::kOutstanding}),
            (Rows{"busy 192 192", "wasteful 128 128"}));
  EXPECT_EQ(Functions({.weight = GraphWeight::kHits}),
            (Rows{"busy 3 3", "big 1 1", "wasteful 1 1"}));
}

TEST_F(CallgraphTest, NothingOfTheChosenWeightGivesEmptyTables) {
  Allocate({"a+0x8"}, 64);
  EXPECT_EQ(Functions({.weight = GraphWeight::kWaste}), Rows{});
  EXPECT_EQ(Tree("slab.callees", {.weight = GraphWeight::kWaste, .threshold_percent = 2}), Rows{});
}

TEST_F(CallgraphTest, AllocationsWithNoStackStillCount) {
  Allocate({"a+0x8", "entry+0x8"}, 64);
  builder_.Kmalloc("b+0x8", 0x10000, 32, 32).PageAlloc("", 100, 0).PageAlloc("c+0x8", 102, 1);
  const CallgraphOptions both{.kinds = KindSet()};
  EXPECT_EQ(Functions(both), (Rows{"a 64 64", "b 32 32", "entry 0 64"}));
  EXPECT_EQ(Functions(both, "page.functions"), (Rows{"c 8192 8192", "null 4096 4096"}));
  EXPECT_EQ(RowsText(TableAt(Make(), "slab.summary"), {"total", "without_stack"}), Rows{"96 32"});
  EXPECT_EQ(NoticeKinds(Make(both).notices), (Rows{"no_stacks", "no_stacks"}));
}

TEST_F(CallgraphTest, WhatIsLeftOfAPartlyFreedBlockIsOutstanding) {
  builder_.PageAlloc("a+0x8", 64, 2).PageFree(65, 0);
  EXPECT_EQ(
      Functions({.kinds = Kind::kPage, .weight = GraphWeight::kOutstanding}, "page.functions"),
      Rows{"a 12288 12288"});
}

TEST_F(CallgraphTest, PagesOfUnknownSizeHaveOnlyHits) {
  builder_.facts.target.page_size.reset();
  builder_.PageAlloc("a+0x8", 64, 2);
  EXPECT_THROW(Make({.kinds = Kind::kPage}), Error);
  EXPECT_EQ(Functions({.kinds = Kind::kPage, .weight = GraphWeight::kHits}, "page.functions"),
            Rows{"a 1 1"});
}

TEST_F(CallgraphTest, ACallSiteThatTheUnwinderMissedIsAdded) {
  builder_.WithStack({"__kmalloc+0x4", "entry+0x8"}).Kmalloc("a+0x8", 0x1000, 8, 8);
  EXPECT_EQ(Tree("slab.callees"), (Rows{"0 entry 8 0 0", "1 a 8 8 0"}));
}

TEST_F(CallgraphTest, FullStacksKeepTheAllocator) {
  Allocate({"a+0x8"}, 8);
  EXPECT_EQ(Tree("slab.callees", {.full_stacks = true}), (Rows{"0 a 8 0 0", "1 __kmalloc 8 8 0"}));
}

TEST_F(CallgraphTest, UserFramesAreAboveTheKernels) {
  builder_.As(7, "app").WithUserStack({0x401000, 0x402000});
  Allocate({"a+0x8", "entry+0x8"}, 8);
  EXPECT_EQ(RowsText(TableAt(Make(), "slab.callees"), {"function", "user"}),
            (Rows{"0x402000 true", "0x401000 true", "entry false", "a false"}));
}

TEST_F(CallgraphTest, TheDeepestStackMakesANarrowTree) {
  Allocate(Rows(limits::kStackDepth - 1, "recurse+0x8"), 8);
  const Report report = Make();
  const Table& tree = TableAt(report, "slab.callees");
  ASSERT_EQ(tree.rows.size(), limits::kStackDepth - 1);
  EXPECT_EQ(std::get<std::string>(tree.rows.back().back().data), "  recurse");
  EXPECT_EQ(Functions(), Rows{"recurse 8 8"});
}

TEST_F(CallgraphTest, FlameGraphsAreBoundedAndStillAddUp) {
  constexpr uint64_t kStacks = kMostFlameNodes + 1;
  for (uint64_t i = 0; i < kStacks; ++i) {
    builder_.WithUserStack({0x400000 + i % 101, 0x500000 + i / 101});
    Allocate({"a+0x8"}, 8);
  }
  Allocate(Rows(1000, "recurse+0x8"), 8 * kStacks);
  Capture capture = builder_.Build();
  Replay replay(capture);
  FrameTable frames(replay, FrameDetail::kFunction);
  const FlameGraph graph = MakeDashboard(replay, frames).flames.at(0);

  uint64_t self = 0;
  for (const TreeNode& node : graph.nodes) {
    self += node.self;
    ASSERT_LE(node.depth, kMostFlameDepth);
  }
  EXPECT_LE(graph.nodes.size(), kMostFlameNodes);
  EXPECT_EQ(self, 16 * kStacks);
}

}  // namespace
}  // namespace kmem
