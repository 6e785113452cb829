#include "kmem/analysis/views/script.h"

#include <gtest/gtest.h>

#include "kmem/analysis/views/pfn.h"
#include "kmem/format/kernel_symbols.h"
#include "support/capture_builder.h"

namespace kmem {
namespace {

using EventTimes = std::vector<uint64_t>;
using EventRows = std::vector<std::string>;

// In microseconds, which is also each event's place in the history.
EventTimes ChosenTimes(const CaptureBuilder& builder, Filter filter,
                       const EventChoice& choice = {}) {
  Capture capture = builder.Build();
  Replay replay(capture, {}, std::move(filter));
  EventTimes times;
  ForEachChosenEvent(replay, choice, [&](const Batch& /*batch*/, const Event& event) {
    times.push_back(event.time_ns / 1000);
    return true;
  });
  return times;
}

CaptureBuilder TwoTasksAndAnOutsider() {
  CaptureBuilder b;
  b.batch_events = 2;
  b.As(10, "cat").Kmalloc("open+0x1", 0x100, 8, 8).Kmalloc("read+0x1", 0x200, 8, 8);
  b.As(20, "dog").OnCpu(1).Kfree(0x200).PageAlloc("fault+0x1", 0x10, 1);
  b.AsOtherTask().Kfree(0x100).PageFree(0x11, 0);
  return b;
}

TEST(ChosenEvents, LeaveOutOtherTasksUnlessAsked) {
  EXPECT_EQ(ChosenTimes(TwoTasksAndAnOutsider(), {}), (EventTimes{1, 2, 3, 4}));
  EXPECT_EQ(ChosenTimes(TwoTasksAndAnOutsider(), {}, {.other_tasks = true}),
            (EventTimes{1, 2, 3, 4, 5, 6}));
}

TEST(ChosenEvents, FollowTheTimeTaskCpuAndName) {
  const CaptureBuilder b = TwoTasksAndAnOutsider();
  EXPECT_EQ(ChosenTimes(b, {.time = {2000, 3000}}), (EventTimes{2, 3}));
  EXPECT_EQ(ChosenTimes(b, {.pids = {10}}), (EventTimes{1, 2}));
  EXPECT_EQ(ChosenTimes(b, {.comms = {"d*"}}), (EventTimes{3, 4}));
  EXPECT_EQ(ChosenTimes(b, {.cpus = {1}}), (EventTimes{3, 4}));
  EXPECT_EQ(ChosenTimes(b, {}, {.events = {"kfree", "kmem:mm_*"}}), (EventTimes{3, 4}));
}

TEST(ChosenEvents, OfAnAllocationIncludeTheFreeThatEndsIt) {
  const CaptureBuilder b = TwoTasksAndAnOutsider();
  EXPECT_EQ(ChosenTimes(b, FilterOf({{"site", "read"}})), (EventTimes{2, 3}));
  EXPECT_EQ(ChosenTimes(b, FilterOf({{"site", "open"}})), EventTimes{1});
  EXPECT_EQ(ChosenTimes(b, FilterOf({{"site", "open"}}), {.other_tasks = true}),
            (EventTimes{1, 5}));
  EXPECT_EQ(ChosenTimes(b, FilterOf({{"order", "1"}}), {.other_tasks = true}), (EventTimes{4, 6}));
}

TEST(ChosenEvents, StopWhenTheVisitorHasEnough) {
  Capture capture = TwoTasksAndAnOutsider().Build();
  Replay replay(capture);
  int visits = 0;
  ForEachChosenEvent(replay, {}, [&](const Batch&, const Event&) { return ++visits < 3; });
  EXPECT_EQ(visits, 3);
}

// Of the only event: its fields, then its pfn and call site.
std::string ExplainedEvent(const CaptureBuilder& builder) {
  Capture capture = builder.Build();
  Replay replay(capture);
  EventExplainer explainer(replay);
  Table table;
  std::vector<std::string> keys;
  const auto add = [&](const std::string& key, Value value) {
    table.AddField({keys.emplace_back(key), ""}, std::move(value));
  };
  ForEachChosenEvent(replay, {}, [&](const Batch& batch, const Event& event) {
    const EventDetails details = explainer.Explain(batch, event);
    for (uint32_t i = 0; i < details.schema.fields.size(); ++i) {
      add(details.schema.fields[i].name, FieldValue(batch, event, details.schema, i));
    }
    add("its pfn", details.page.value_or(PageIdentity()).pfn);
    add("its site", details.site.AsSite(replay.catalog()).Text());
    return false;
  });
  return RowsText(table, keys).at(0);
}

TEST(EventExplainer, GivesEveryKindOfField) {
  CaptureBuilder b;
  b.Define({.name = "net:all",
            .fields = {{"u"},
                       {"s", FieldKind::kSigned},
                       {.name = "p", .is_pointer = true},
                       {.name = "stand_in", .is_pointer = true},
                       {"text", FieldKind::kString},
                       {"raw", FieldKind::kBytes},
                       {"us", FieldKind::kUnsignedArray},
                       {"ss", FieldKind::kSignedArray}}});
  b.Emit("net:all", {7, UINT64_MAX, 0xab, StandInAddress(1, 2), 0, 1, 2, 3},
         {"eth0", "\x01\xfe", std::string("\1\1\0\0\0\0\0\0", 8), std::string(16, '\xff')});
  EXPECT_EQ(ExplainedEvent(b), "7 -1 0xab null eth0 01fe [257] [-1,-1] null null");
}

TEST(EventExplainer, ConvertsThePageOfAnyTracepoint) {
  CaptureBuilder b;
  b.page_layout = PageLayout{56, "user", {{0x10, 0x10, 0x8000}}};
  b.Define({.name = "kmem:mm_page_pcpu_drain", .fields = {{.name = "page", .is_pointer = true}}});
  b.Emit("kmem:mm_page_pcpu_drain", {0x8038});
  EXPECT_EQ(ExplainedEvent(b), "0x8038 17 null");
}

TEST(EventExplainer, NamesTheInstructionOfASample) {
  CaptureBuilder b;
  b.Define({.name = "page-faults",
            .is_tracepoint = false,
            .fields = {{.name = "ip", .is_pointer = true}, {"cpumode"}}});
  b.Emit("page-faults", {b.Address("copy_to_user+0x4"), 1});
  EXPECT_TRUE(ExplainedEvent(b).ends_with(" copy_to_user+0x4"));
}

CaptureBuilder BlockAroundPfn18() {
  CaptureBuilder b;
  b.page_layout = PageLayout{56, "user", {{0x10, 0x100, 0xffffea0000000000}}};
  b.PageAlloc("ring+0x2", 16, 2).PageFree(17, 0).PageAlloc("next+0x1", 20, 0);
  b.PageAlloc("ring+0x2", CaptureBuilder::kFailedPfn, 9).AsOtherTask().PageFree(18, 1);
  return b;
}

Report PfnReportOf(const CaptureBuilder& builder, const PfnOptions& options) {
  Capture capture = builder.Build();
  Replay replay(capture);
  return MakePfnReport(replay, options);
}

std::string PageNames(const Report& report) {
  return RowsText(TableAt(report, "."), {"given_as", "pfn", "page", "phys_addr"}).at(0);
}

TEST(Pfn, ConvertsFromEachName) {
  const CaptureBuilder b = BlockAroundPfn18();
  EXPECT_EQ(PageNames(PfnReportOf(b, {18})), "pfn 18 0xffffea0000000070 0x12000");
  EXPECT_EQ(PageNames(PfnReportOf(b, {0xffffea0000000070})), "page 18 0xffffea0000000070 0x12000");
  EXPECT_EQ(PageNames(PfnReportOf(b, {0x12abc, PageName::kPhysical})),
            "phys_addr 18 0xffffea0000000070 0x12000");
}

TEST(Pfn, HistoryHasTheBlocksThatContainThePage) {
  EXPECT_EQ(
      RowsText(TableAt(PfnReportOf(BlockAroundPfn18(), {19}), "history"),
               {"event", "pfn", "order", "callsite", "other_task"}),
      (EventRows{"kmem:mm_page_alloc 16 2 ring+0x2 false", "kmem:mm_page_free 18 1 null true"}));
}

TEST(Pfn, AnAddressBetweenDescriptorsHasNoPfn) {
  const Report report = PfnReportOf(BlockAroundPfn18(), {0xffffea0000000040});
  EXPECT_EQ(PageNames(report), "page null 0xffffea0000000040 null");
  EXPECT_EQ(NoticeKinds(report.notices), EventRows{"not_a_page"});
  EXPECT_TRUE(TableAt(report, "history").rows.empty());
}

TEST(Pfn, APhysicalAddressNeverWrapsAround) {
  EXPECT_EQ(PageNames(PfnReportOf(BlockAroundPfn18(), {uint64_t{1} << 52, PageName::kPfn})),
            "pfn 4503599627370496 null null");
}

TEST(Pfn, WithoutALayoutSaysWhyThePageIsUnknown) {
  CaptureBuilder b = BlockAroundPfn18();
  b.page_layout.reset();
  const Report report = PfnReportOf(b, {18});
  EXPECT_EQ(PageNames(report), "pfn 18 null 0x12000");
  EXPECT_EQ(NoticeKinds(report.notices), EventRows{"no_page_layout"});
  EXPECT_EQ(TableAt(report, "history").rows.size(), 2U);
}

}  // namespace
}  // namespace kmem
