#include <gtest/gtest.h>

#include "kmem/analysis/census/known_caches.h"
#include "kmem/analysis/views/check.h"
#include "kmem/analysis/views/diff.h"
#include "kmem/analysis/views/leaks.h"
#include "support/capture_builder.h"

namespace kmem {
namespace {

using ChosenRows = std::vector<std::string>;

Report LeaksUnder(const CaptureBuilder& builder, Filter filter = {}) {
  Capture capture = builder.Build();
  Replay replay(capture, {}, std::move(filter), AllocatorFrames(), ReadKnownCaches);
  Report report = Held(MakeLeaksReport(replay, {}));
  report.notices = replay.notices();
  return report;
}

ChosenRows Chosen(const CaptureBuilder& builder, const char* dimension, const char* values,
                  const char* kind = "slab") {
  return RowsAt(LeaksUnder(builder, FilterOf({{dimension, values}})), kind, {"callsite"});
}

TEST(Filter, ACallSiteMayBePastedFromAnywhere) {
  CaptureBuilder b;
  b.Kmalloc("add+0x9c [vfat]", 0x100, 8, 8).Kmalloc("add+0x10 [vfat]", 0x200, 8, 8);
  for (const char* pasted :
       {"add+0x9c", "add+0x9c [vfat]", "add+0x9C/0x1f0 [vfat]", "add+0x009c/0x1f0", "add+9c",
        "call_site=add+0x9c/0x1f0", "=> add+0x9c", "? add+0x9c/0x1f0 [vfat 0123abcd]",
        "[<ffffffffc0000000>] add+0x9c/0x1f0 [vfat]", "(add+0x9c)"}) {
    EXPECT_EQ(Chosen(b, "site", pasted), ChosenRows{"add+0x9c"}) << pasted;
  }
  EXPECT_EQ(Chosen(b, "site", "add [vfat]").size(), 2U);
  EXPECT_EQ(Chosen(b, "site", "add+0x9c [ext4]"), ChosenRows());
}

TEST(Filter, ModulesOrdersAndTypesAreTakenAsTyped) {
  CaptureBuilder b;
  b.Kmalloc("f+0x1 [snd_hda]", 0x100, 8, 8).Kmalloc("g+0x1", 0x200, 8, 8);
  for (const char* typed : {"snd_hda", "snd-hda", "[snd_hda]", "snd-hda.ko"}) {
    EXPECT_EQ(Chosen(b, "module", typed), ChosenRows{"f+0x1"}) << typed;
  }
  b.PageAlloc("o0+0x1", 0, 0).PageAlloc("o1+0x1", 16, 1, 1).PageAlloc("o3+0x1", 32, 3);
  b.PageAlloc("o4+0x1", 64, 4);
  EXPECT_EQ(Chosen(b, "order", "1-3", "page"), (ChosenRows{"o3+0x1", "o1+0x1"}));
  EXPECT_EQ(Chosen(b, "migratetype", "migrate_movable", "page"), ChosenRows{"o1+0x1"});
  EXPECT_EQ(Chosen(b, "kind", "Page"), ChosenRows());
  EXPECT_THROW(FilterOf({{"order", "3-1"}}), UsageError);
}

// As an import from text has them.
CaptureBuilder WithPrintedFlags(const std::vector<std::pair<std::string, std::string>>& sites) {
  CaptureBuilder b;
  b.Define({.name = "kmem:kmalloc",
            .fields = {{"call_site"},
                       {"ptr"},
                       {"bytes_req"},
                       {"bytes_alloc"},
                       {.name = "gfp_flags", .kind = FieldKind::kString}}});
  uint64_t pointer = 0x100;
  for (const auto& [site, flags] : sites) {
    b.Emit("kmem:kmalloc", {b.Address(site + "+0x1"), pointer += 8, 8, 8, 0}, {flags});
  }
  return b;
}

TEST(Filter, AFlagsNameGoesByWhatIsPrintedAndABitByWhatThatHolds) {
  CaptureBuilder b = WithPrintedFlags({{"a", "GFP_ATOMIC"},
                                       {"d", "GFP_NOFS|GFP_DMA"},
                                       {"k", "GFP_KERNEL_ACCOUNT|__GFP_NOWARN"},
                                       {"n", "GFP_NOWAIT"}});
  EXPECT_EQ(Chosen(b, "gfp", "gfp_nowait"), ChosenRows{"n+0x1"});
  EXPECT_EQ(Chosen(b, "gfp", "GFP_KERNEL"), ChosenRows());
  EXPECT_EQ(Chosen(b, "gfp", "__GFP_IO"), (ChosenRows{"d+0x1", "k+0x1"}));
  EXPECT_EQ(Chosen(b, "gfp", "__GFP_RECLAIM|__GFP_DMA"), ChosenRows{"d+0x1"});
  EXPECT_EQ(Chosen(b, "gfp", "__GFP_KSWAPD_RECLAIM").size(), 4U);

  b.facts.target.release = "6.8.0";
  EXPECT_EQ(Chosen(b, "gfp", "__GFP_NOWARN"), (ChosenRows{"k+0x1", "n+0x1"}));
  b.facts.target.release.reset();
  const Report unsure = LeaksUnder(b, FilterOf({{"gfp", "__GFP_NOWARN"}}));
  EXPECT_EQ(RowsAt(unsure, "slab", {"callsite"}), ChosenRows{"k+0x1"});
  EXPECT_EQ(NoticeKinds(unsure.notices), ChosenRows{"filter_unsure"});
}

TEST(Filter, AGateThatCheckedNothingFails) {
  CaptureBuilder b;
  Capture capture = b.Kmalloc("f", 0x100, 8, 8).Build();
  Replay before(capture, {}, FilterOf({{"module", "nosuch"}}));
  Replay after(capture, {}, FilterOf({{"module", "nosuch"}}));
  EXPECT_THROW(MakeDiffReport(before, after, {.fail_over = GrowthLimit{1024}}), Error);
  EXPECT_FALSE(MakeDiffReport(before, after, {}).over_limit);
}

std::string SlabinfoLine(const char* name, int objects, int size) {
  const std::string count = std::to_string(objects);
  return std::string(name) + " " + count + " " + count + " " + std::to_string(size) +
         " 32 1 : tunables 0 0 0 : slabdata 1 1 0\n";
}

// Three caches of 128 bytes, of which one grows by 3,000, and one of 72.
CaptureBuilder WithCaches() {
  CaptureBuilder b;
  const auto slabinfo = [](int grown) {
    return "slabinfo - version: 2.1\n" + SlabinfoLine("anon_vma_chain", 64, 128) +
           SlabinfoLine("kernfs_node_cache", 100 + grown, 128) +
           SlabinfoLine("kmalloc-128", 100 + grown, 128) + SlabinfoLine("other", 50, 128) +
           SlabinfoLine("lonely", 9, 72);
  };
  const std::string aliases = "anon_vma_chain fs_cache io_context\n";
  b.snapshots = {
      {Snapshot::Phase::kStart, 0, {{"slabinfo", slabinfo(0)}, {"slab_aliases", aliases}}},
      {Snapshot::Phase::kEnd, UINT32_MAX, {{"slabinfo", slabinfo(3000)}}}};
  return b;
}

TEST(Caches, AMergedCacheHasOneNameAndAnswersToAll) {
  CaptureBuilder b = WithCaches();
  for (const uint64_t pointer : {0x100, 0x200, 0x300}) b.CacheAlloc("f+0x1", pointer, 128, 128);
  b.CacheFree(0x100, "fs_cache").CacheFree(0x200, "anon_vma_chain");
  for (const char* name : {"anon_vma_chain", "fs_cache", "io_con*"}) {
    const Report report = LeaksUnder(b, FilterOf({{"cache", name}}));
    EXPECT_EQ(RowsAt(report, "slab", {"cache", "objects"}), ChosenRows{"anon_vma_chain 1"});
    const Table& table = TableAt(report, "slab");
    const auto column = std::find_if(table.columns.begin(), table.columns.end(),
                                     [](const Column& one) { return one.key == "aliases"; });
    EXPECT_EQ(
        std::get<Value::List>(table.rows.at(0).at(column - table.columns.begin()).data).size(), 2U);
  }
}

TEST(Caches, OneThatNoEventNamesIsInferredOnlyWhereSlabinfoLeavesNoOther) {
  CaptureBuilder b = WithCaches();
  for (uint64_t i = 1; i <= 3000; ++i) b.CacheAlloc("many+0x1", i << 7, 128, 128);
  b.CacheAlloc("few+0x1", 0x10000000, 128, 128).CacheAlloc("odd+0x1", 0x20000000, 72, 72);
  EXPECT_EQ(RowsAt(LeaksUnder(b), "slab", {"callsite", "cache"}),
            (ChosenRows{"many+0x1 kernfs_node_cache", "few+0x1 null", "odd+0x1 lonely"}));
}

CheckResult CheckWithCaches(const CaptureBuilder& builder) {
  Capture capture = builder.Build();
  Replay replay(capture, {}, {}, AllocatorFrames(), ReadKnownCaches);
  CheckResult result = MakeCheckReport(replay, {});
  result.report.notices = replay.notices();
  return result;
}

TEST(Caches, AFreeToACacheOfAnotherSizeIsFoundThoughTheAllocationNamesNone) {
  CaptureBuilder b = WithCaches();
  b.CacheAlloc("f", 0x100, 128, 128).CacheFree(0x100, "lonely");
  b.CacheAlloc("g", 0x200, 128, 128).CacheFree(0x200, "fs_cache");
  EXPECT_EQ(RowsAt(CheckWithCaches(b).report, "findings", {"severity", "kind", "count"}),
            ChosenRows{"warning wrong_cache 1"});
}

TEST(Failures, KvmallocsFirstAttemptIsNone) {
  constexpr uint64_t kBytes = 8 << 20;
  CaptureBuilder b;
  b.Kmalloc("kvmalloc_node", 0, kBytes, kBytes);
  b.Kmalloc("__kmalloc_node_noprof", 0, kBytes, kBytes)
      .Kmalloc("__kvmalloc_node_noprof", 0, kBytes, kBytes);
  b.WithStack({"__alloc_pages", "__kmalloc_large_node", "kvmalloc_node", "alloc_fdtable"});
  b.PageAlloc("", CaptureBuilder::kFailedPfn, 4);
  const Report fallbacks = CheckWithCaches(b).report;
  EXPECT_EQ(RowsAt(fallbacks, "findings", {"kind"}), ChosenRows());
  EXPECT_EQ(NoticeKinds(fallbacks.notices), ChosenRows{"vmalloc_fallback"});

  // It has no fallback for a page or less.
  b.Kmalloc("kvmalloc_node", 0, 4096, 4096).Kmalloc("driver", 0, kBytes, kBytes);
  EXPECT_EQ(RowsAt(CheckWithCaches(b).report, "findings", {"kind"}),
            (ChosenRows{"failed_allocation", "failed_allocation"}));
}

TEST(Failures, WhatSharedHashesCanExplainIsNoError) {
  CaptureBuilder b;
  b.Kmalloc("f", 0x100, 8, 8).CacheFree(0x100, "dentry").Kfree(0x100);
  EXPECT_EQ(CheckWithCaches(b).errors, 2U);
  b.facts.recording.hashed_pointers = true;
  EXPECT_EQ(CheckWithCaches(b).errors, 0U);
}

TEST(Growth, WhatEventsShowIsNotListedAgainAsUntraced) {
  CaptureBuilder b;
  const std::string area =
      "0xffffc90000000000-0xffffc90000005000 20480 ring_new+0x1/0x9 pages=4 vmalloc\n";
  b.snapshots = {
      {Snapshot::Phase::kStart,
       0,
       {{"meminfo", "MemTotal: 999 kB\nVmallocUsed: 0 kB\nPercpu: 100 kB\n"}, {"vmallocinfo", ""}}},
      {Snapshot::Phase::kEnd,
       UINT32_MAX,
       {{"meminfo", "MemTotal: 999 kB\nVmallocUsed: 16 kB\nPercpu: 108 kB\n"},
        {"vmallocinfo", area}}}};
  b.PageAlloc("pcpu_populate_chunk", 1, 0).PageAlloc("pcpu_populate_chunk", 2, 0);
  b.WithStack({"__alloc_pages", "__vmalloc_node_range", "vzalloc", "ring_new"}).PageAlloc("", 3, 0);
  const Report report = LeaksUnder(b);
  EXPECT_EQ(RowsAt(report, "untraced.meminfo", {"counter", "bytes_change"}),
            ChosenRows{"VmallocUsed 12288"});
  EXPECT_EQ(RowsAt(report, "untraced.vmalloc", {"caller", "bytes_change"}),
            ChosenRows{"ring_new 12288"});
}

TEST(UserStacks, EndAtTheFirstFrameOutsideTheProcesssCode) {
  CaptureBuilder b;
  b.As(10, "cat").Record({1, Mapping{10, 0x1000, 0x1000, 0, 5, "/bin/cat"}});
  b.Record({1, Mapping{10, 0x5000, 0x1000, 0, 3, "[heap]"}});
  b.WithUserStack({0x1100, 0x1200, 0x5100, 0x1300}).Kmalloc("f", 0x100, 8, 8);
  b.As(11, "unmapped").WithUserStack({0x1100, 0x9, 0x5100}).Kmalloc("f", 0x200, 8, 8);
  Capture capture = b.Build();
  Replay replay(capture);
  const LifetimeTotals totals = replay.Run({}, {.details = {.stack = true}});
  std::vector<size_t> depths;
  for (const EntryId id : totals.ledger.ids()) {
    depths.push_back(replay.catalog().stack(totals.ledger.key(id).stack).size());
  }
  EXPECT_EQ(depths, (std::vector<size_t>{2, 3}));
  EXPECT_EQ(NoticeKinds(replay.notices()).at(0), "user_stacks_cut");
}

}  // namespace
}  // namespace kmem
