#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "kmem/analysis/views/diff.h"
#include "kmem/analysis/views/leaks.h"
#include "support/capture_builder.h"

namespace kmem {
namespace {

using SuspectLines = std::vector<std::string>;
constexpr uint64_t kRoundNs = 100'000'000;
constexpr uint64_t kRounds = 200;

// Twenty seconds, in which `round` is called every tenth of one, beside other work.
CaptureBuilder InRounds(const std::function<void(CaptureBuilder&, uint64_t)>& round) {
  CaptureBuilder b;
  b.facts.recording.start_ns = 0;
  b.facts.recording.end_ns = kRounds * kRoundNs;
  for (uint64_t n = 0; n < kRounds; ++n) {
    b.At(n * kRoundNs + 1000).Kmalloc("busy", 0x10000000, 8, 8).Kfree(0x10000000);
    round(b, n);
  }
  return b;
}

uint64_t Slot(uint64_t n) { return 0x1000 * (n + 1); }

Report SuspectReport(const CaptureBuilder& b, Filter filter = {}) {
  Capture capture = b.Build();
  Replay replay(capture, {}, std::move(filter));
  return Held(MakeLeaksReport(replay, {}));
}

SuspectLines SuspectsOf(const CaptureBuilder& b, const std::vector<std::string>& keys,
                        Filter filter = {}) {
  return RowsAt(SuspectReport(b, std::move(filter)), "suspects", keys);
}

// "verdict reason..." of the first suspect.
std::string JudgementOf(const CaptureBuilder& b) {
  const Report report = SuspectReport(b);
  const Table& table = TableAt(report, "suspects");
  const auto reasons = std::find_if(table.columns.begin(), table.columns.end(),
                                    [](const Column& column) { return column.title == "Reasons"; });
  return CellText(table, 0, "verdict") + " " +
         std::get<std::string>(
             table.rows[0].at(static_cast<size_t>(reasons - table.columns.begin())).data);
}

CaptureBuilder PlainLeak() {
  return InRounds([](CaptureBuilder& b, uint64_t n) { b.Kmalloc("leak", Slot(n), 1000, 1024); });
}

TEST(Suspects, ALeakIsGrowingAtItsRate) {
  const Report report = SuspectReport(PlainLeak());
  const Table& table = TableAt(report, "suspects");
  EXPECT_EQ(RowsText(table, {"function", "module", "verdict", "bytes", "objects", "bytes_error"}),
            SuspectLines{"leak null growing 204800 200 0"});
  EXPECT_NEAR(std::stod(CellText(table, 0, "bytes_per_hour")), 1024 * 10 * 3600, 1024 * 360);
}

TEST(Suspects, TheOwnerIsTheModuleOrTheFirstOutsideTheHelpers) {
  CaptureBuilder b;
  b.WithStack({"__kmalloc", "kvasprintf", "kasprintf", "core_name", "probe.cold+0x8 [drv]", "bus"});
  b.Kmalloc("kvasprintf", 0x1000, 64, 64);
  b.WithStack({"__kmalloc", "kvasprintf", "kasprintf", "core_name.isra.0+0x4", "bus"});
  b.Kmalloc("kvasprintf", 0x2000, 32, 32);
  b.WithStack({"__kmalloc", "timer_work", "__do_softirq", "spin [drv]"});
  b.Kmalloc("timer_work", 0x3000, 16, 16).Kmalloc("kstrdup", 0x4000, 8, 8);
  b.At(kRoundNs).Kfree(0).Kfree(0);
  const std::vector<std::string> keys = {"function", "module", "bytes"};
  EXPECT_EQ(SuspectsOf(b, keys), (SuspectLines{"probe drv 64", "core_name null 32",
                                               "timer_work null 16", "kstrdup null 8"}));
  EXPECT_EQ(SuspectsOf(b, keys, FilterOf({{"owner-module", "drv"}})), SuspectLines{"probe drv 64"});
  EXPECT_EQ(SuspectsOf(b, keys, FilterOf({{"owner", "core_name"}})),
            SuspectLines{"core_name null 32"});
  EXPECT_EQ(SuspectsOf(b, keys, FilterOf({{"module", "drv"}})), SuspectLines{});
}

TEST(Suspects, NoByteCountsTwice) {
  CaptureBuilder b;
  b.WithStack({"__alloc_pages", "allocate_slab", "__kmalloc", "keep"}).PageAlloc("", 8, 3);
  b.Kmalloc("keep", 0x1000, 64, 64).PageAlloc("keep", 16, 0);
  EXPECT_EQ(SuspectsOf(b, {"function", "bytes", "objects"}), SuspectLines{"keep 4160 2"});
}

TEST(Suspects, PagesBehindAnotherKindAreKnownThoughTheStackLacksTheAllocator) {
  EXPECT_EQ(JudgementOf(InRounds([](CaptureBuilder& b, uint64_t n) {
              b.WithStack({"pcpu_populate_chunk", "pcpu_balance_workfn"}).PageAlloc("", n + 1, 0);
            })),
            "unsure rising, areas_unseen");
}

TEST(Suspects, CachesAndProcessesAreNoLeaksButADriversHandlerMayBe) {
  const CaptureBuilder b = InRounds([](CaptureBuilder& made, uint64_t n) {
    const auto page = [&](std::vector<std::string> stack, uint64_t which) {
      stack.insert(stack.begin(), "__alloc_pages");
      made.WithStack(stack).PageAlloc("", 8 * n + which, 0, 1);
    };
    page({"filemap_alloc_folio", "page_cache_ra_unbounded", "ext4_read [ext4]"}, 0);
    page({"do_anonymous_page", "handle_mm_fault"}, 1);
    page({"__filemap_get_folio", "simple_write_begin"}, 2);
    page({"gpu_fault", "__do_fault", "handle_mm_fault"}, 3);
    made.WithStack({"__d_alloc", "d_alloc"}).CacheAlloc("__d_alloc", Slot(2 * n), 192, 192);
    made.WithStack({"__d_alloc", "debugfs_create_file", "add [drv]"});
    made.CacheAlloc("__d_alloc", Slot(2 * n + 1), 192, 192);
  });
  EXPECT_EQ(SuspectsOf(b, {"function", "verdict"}),
            (SuspectLines{"gpu_fault growing", "add growing", "ext4_read reclaimable",
                          "__d_alloc reclaimable", "__filemap_get_folio process",
                          "do_anonymous_page process"}));
}

TEST(Suspects, ARingIsSteadyWheneverItFills) {
  for (const uint64_t size : {5, 50, 100, 150, 175}) {
    const CaptureBuilder b = InRounds([size](CaptureBuilder& made, uint64_t n) {
      if (n >= size) made.Kfree(Slot(n - size), "ring");
      made.Kmalloc("ring", Slot(n), 1000, 1024);
    });
    EXPECT_EQ(JudgementOf(b).substr(0, 7), size <= 150 ? "steady " : "unsure ") << size;
  }
}

TEST(Suspects, ARingThatWasFullBeforeTheRecordingIsNotGrowing) {
  const CaptureBuilder ring = InRounds([](CaptureBuilder& b, uint64_t n) {
    b.Kfree(Slot(1000 + n), "ring+0x8").Kmalloc("ring+0x20", Slot(n), 1000, 1024);
  });
  EXPECT_EQ(JudgementOf(ring), "steady replaces");
  EXPECT_EQ(RowsAt(SuspectReport(ring), "slab", {"trend"}), SuspectLines{"recent"});
  EXPECT_EQ(JudgementOf(InRounds([](CaptureBuilder& b, uint64_t n) {
              b.PageFree(n + 1, 0).PageAlloc("ring", n + 1, 0);
            })),
            "unsure rising, may_replace");
}

TEST(Suspects, ASetUpIsSteadyHoweverManyEventsItHas) {
  const CaptureBuilder b = InRounds([](CaptureBuilder& made, uint64_t n) {
    for (uint64_t i = 0; n < 3 && i < 100; ++i) made.Kmalloc("init", Slot(100 * n + i), 64, 64);
  });
  EXPECT_EQ(JudgementOf(b), "steady stopped");
}

TEST(Suspects, IdleTimeAfterTheLoadHidesNoLeak) {
  CaptureBuilder b = PlainLeak();
  b.facts.recording.end_ns = 3 * kRounds * kRoundNs;
  EXPECT_EQ(JudgementOf(b), "growing rising");
}

TEST(Suspects, WhatMayHideFreesMakesGrowthUnsure) {
  CaptureBuilder lossy = PlainLeak();
  EXPECT_EQ(JudgementOf(lossy.Lose(5)), "unsure rising, lost_events");
  EXPECT_EQ(JudgementOf(InRounds([](CaptureBuilder& b, uint64_t n) {
              b.Kmalloc("rcu", Slot(n), 64, 64).Kmalloc("rcu", Slot(n / 2), 64, 64);
            })),
            "unsure rising, untraced_frees");
  // Three seconds, and no sight of kfree_rcu.
  CaptureBuilder brief;
  for (uint64_t n = 0; n < 30; ++n) brief.At(n * kRoundNs).Kmalloc("rcu", Slot(n), 64, 64);
  EXPECT_EQ(JudgementOf(brief), "unsure rising, blind_spot");
}

TEST(Suspects, WhatTheKernelKeepsForReuseIsNotGrowing) {
  EXPECT_EQ(JudgementOf(InRounds([](CaptureBuilder& b, uint64_t n) {
              if (n % 2 == 0) b.CacheAlloc("__alloc_skb", Slot(n), 232, 256);
            })),
            "unsure rising, cpu_cache");
  EXPECT_EQ(JudgementOf(InRounds([](CaptureBuilder& b, uint64_t n) {
              if (n % 2 == 0) b.Kmalloc("__alloc_skb", Slot(n), 2000, 2048);
            })),
            "growing rising");
  EXPECT_EQ(JudgementOf(InRounds([](CaptureBuilder& b, uint64_t n) {
              b.CacheAlloc("alloc_vmap_area", Slot(n), 64, 64);
            })),
            "unsure rising, areas_unseen");
}

// Objects live for a random time of up to a second, and one in `leaked_every` for ever.
CaptureBuilder NoisyWork(uint32_t seed, uint32_t leaked_every) {
  std::mt19937 dice(seed);
  std::multimap<uint64_t, uint64_t> due;
  uint64_t made = 0;
  return InRounds([&](CaptureBuilder& b, uint64_t n) {
    for (; !due.empty() && due.begin()->first <= n; due.erase(due.begin())) {
      b.Kfree(due.begin()->second);
    }
    for (uint32_t i = dice() % 20; i != 0; --i) {
      b.Kmalloc("work", Slot(++made), 64, 64);
      if (leaked_every == 0 || dice() % leaked_every != 0) due.emplace(n + dice() % 10, Slot(made));
    }
  });
}

TEST(Suspects, NoiseIsNeverGrowingAndALeakInItNeverSteady) {
  for (uint32_t seed = 0; seed < 20; ++seed) {
    EXPECT_NE(JudgementOf(NoisyWork(seed, 0)).substr(0, 7), "growing") << seed;
    EXPECT_EQ(JudgementOf(NoisyWork(seed, 3)), "growing rising") << seed;
    EXPECT_NE(JudgementOf(NoisyWork(seed, 20)).substr(0, 6), "steady") << seed;
  }
}

TEST(Suspects, GrowthInOtherTasksIsNamed) {
  CaptureBuilder b = InRounds([](CaptureBuilder& made, uint64_t n) {
    made.AsOtherTask().Kmalloc("worker+0x10 [drv]", Slot(n), 1000, 1024).As(10, "cat");
  });
  b.facts.recording.scope = {.system_wide = false, .other_tasks = true};
  const Report report = SuspectReport(b);
  EXPECT_EQ(RowsAt(report, "suspects", {"function"}), SuspectLines{});
  EXPECT_EQ(RowsAt(report, "other_tasks", {"function", "module", "bytes"}),
            SuspectLines{"worker drv 204800"});
  EXPECT_EQ(NoticeKinds(report.notices).front(), "growth_elsewhere");
}

CaptureBuilder RunThatKeeps(uint64_t own_pages, uint64_t cached_pages) {
  CaptureBuilder b;
  for (uint64_t n = 1; n <= own_pages; ++n) b.PageAlloc("driver [drv]", n, 0);
  for (uint64_t n = 1; n <= cached_pages; ++n) b.PageAlloc("page_cache_ra_order", 1000 + n, 0);
  return b;
}

DiffResult Gate(const std::vector<CaptureBuilder>& runs, bool judges_tables = false) {
  std::deque<Capture> captures;
  std::deque<Replay> replays;
  std::vector<Replay*> baselines;
  baselines.reserve(runs.size());
  for (const CaptureBuilder& run : runs) {
    baselines.push_back(&replays.emplace_back(captures.emplace_back(run.Build())));
  }
  const DiffResult result =
      MakeDiffReport(replays[0], replays[1],
                     {.fail_over = GrowthLimit::Parse("16K"), .judges_tables = judges_tables},
                     {baselines.begin() + 2, baselines.end()});
  return {Held(result.report), result.over_limit};
}

TEST(Suspects, TheGateLeavesOutWhatIsReclaimableUnlessTablesAreAskedFor) {
  const std::vector runs = {RunThatKeeps(1, 1), RunThatKeeps(2, 100)};
  EXPECT_FALSE(Gate(runs).over_limit);
  EXPECT_TRUE(Gate(runs, /*judges_tables=*/true).over_limit);
}

TEST(Suspects, TheGateCountsFromTheHighestBaseline) {
  const DiffResult alone = Gate({RunThatKeeps(1, 0), RunThatKeeps(9, 0)});
  EXPECT_TRUE(alone.over_limit);
  const DiffResult beside =
      Gate({RunThatKeeps(1, 0), RunThatKeeps(9, 0), RunThatKeeps(6, 0), RunThatKeeps(3, 0)});
  EXPECT_FALSE(beside.over_limit);
  EXPECT_EQ(RowsAt(beside.report, "suspects",
                   {"function", "module", "bytes_a", "bytes_b", "bytes_change"}),
            SuspectLines{"driver drv 24576 36864 12288"});
}

}  // namespace
}  // namespace kmem
