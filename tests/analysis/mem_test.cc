#include "kmem/analysis/views/mem.h"

#include <gtest/gtest.h>

#include "kmem/analysis/samples/data_source.h"
#include "support/capture_builder.h"

namespace kmem {
namespace {

class MemTest : public testing::Test {
 protected:
  using Rows = std::vector<std::string>;
  static constexpr uint64_t kLoad = 0x2;
  static constexpr uint64_t kStore = 0x4;
  static constexpr uint64_t kObject = 0xffff888000001000;

  MemTest() {
    builder_.Define({.name = "access",
                     .is_tracepoint = false,
                     .fields = {{"ip"}, {"cpumode"}, {"addr"}, {"weight"}, {"data_src"}}});
  }

  // An access by the kernel, in the first function of `stack`.
  void Touch(const Rows& stack, uint64_t address, uint64_t weight, uint64_t source = kLoad) {
    builder_.WithStack(stack).Emit("access",
                                   {builder_.Address(stack.front()), 1, address, weight, source});
  }

  Report Make(MemOptions options, const Filter& filter = {}) const {
    Capture capture = builder_.Build();
    Replay replay(capture, {}, MemObjectFilter(filter));
    options.samples = filter;
    return MakeMemReport(replay, options);
  }

  Rows Grouped(const MemOptions& options, const Filter& filter = {}) const {
    Rows keys = options.sort;
    keys.insert(keys.end(), {"samples", "weight"});
    return RowsText(TableAt(Make(options, filter), "rows"), keys);
  }

  // "depth function inclusive percent" for each node of a row's call chains.
  static Rows Chains(const Table& table, size_t row) {
    Rows nodes;
    for (const Value& node : std::get<Value::List>(table.rows.at(row).back().data)) {
      Table record;
      for (const auto& [key, value] : std::get<Value::Object>(node.data)) {
        record.AddField({key, ""}, value);
      }
      nodes.push_back(RowsText(record, {"depth", "function", "inclusive"}).at(0) + " " +
                      std::to_string(std::stoi(CellText(record, 0, "inclusive_percent"))));
    }
    return nodes;
  }

  CaptureBuilder builder_;
};

TEST_F(MemTest, RowsAreOrderedByWeightAndAddUp) {
  Touch({"often+0x8"}, kObject, 10);
  Touch({"often+0x10"}, kObject, 10);
  Touch({"slow"}, kObject, 60);
  EXPECT_EQ(Grouped({.sort = {"sym"}}), (Rows{"slow 1 60", "often 2 20"}));
  EXPECT_EQ(Grouped({.sort = {"local_weight"}}), (Rows{"60 1 60", "10 2 20"}));
  const Report report = Make({.sort = {"sym"}});
  EXPECT_EQ(RowsText(TableAt(report, "."), {"samples", "total_weight"}), Rows{"3 80"});
  EXPECT_EQ(std::stod(CellText(TableAt(report, "rows"), 0, "percent")), 75);
}

TEST_F(MemTest, TypeChoosesLoadsOrStoresAndCountsWhatIsNeither) {
  Touch({"reader"}, kObject, 5, kLoad);
  Touch({"writer"}, kObject, 0, kStore);
  Touch({"fault"}, kObject, 0, 0x1);
  EXPECT_EQ(Grouped({.sort = {"sym"}, .loads = true}), Rows{"reader 1 5"});
  EXPECT_EQ(Grouped({.sort = {"sym"}, .stores = true}), Rows{"writer 1 0"});
  EXPECT_EQ(NoticeKinds(Make({.loads = true}).notices), Rows{"no_access_type"});
}

TEST_F(MemTest, AnAddressIsNamedOnlyWhileItsObjectIsOutstanding) {
  Touch({"before"}, kObject, 7);
  builder_.Kmalloc("first+0x8", kObject, 60, 64);
  Touch({"start"}, kObject, 6);
  Touch({"end"}, kObject + 63, 5);
  Touch({"beyond"}, kObject + 64, 4);
  builder_.Kfree(kObject);
  Touch({"freed"}, kObject, 3);
  builder_.Kmalloc("second+0x8", kObject, 64, 64).Kmalloc("third+0x8", kObject, 64, 64);
  Touch({"reused"}, kObject + 8, 2);
  EXPECT_EQ(Grouped({.sort = {"sym", "alloc_site", "offset_daddr"}}),
            (Rows{"before null null 1 7", "start first+0x8 0 1 6", "end first+0x8 63 1 5",
                  "beyond null null 1 4", "freed null null 1 3", "reused third+0x8 8 1 2"}));
}

TEST_F(MemTest, AnObjectThatALaterOneOverlapsNamesNothing) {
  builder_.Kmalloc("old+0x8", kObject, 256, 256).Kmalloc("new+0x8", kObject + 64, 64, 64);
  Touch({"f"}, kObject + 8, 2);
  Touch({"f"}, kObject + 72, 1);
  EXPECT_EQ(Grouped({.sort = {"alloc_site"}}), (Rows{"null 1 2", "new+0x8 1 1"}));
}

TEST_F(MemTest, FiltersOnSamplesDoNotHideWhoAllocated) {
  builder_.As(1, "maker").Kmalloc("make+0x8", kObject, 64, 64);
  Touch({"f"}, kObject, 1);
  builder_.As(2, "user").OnCpu(1);
  Touch({"f"}, kObject, 2);
  builder_.At(9000);
  Touch({"f"}, kObject, 4);
  Touch({"f"}, kObject + 64, 8);
  const MemOptions options{.sort = {"alloc_site"}};
  EXPECT_EQ(Grouped(options, {.comms = {"user"}}), (Rows{"null 1 8", "make+0x8 2 6"}));
  EXPECT_EQ(Grouped(options, {.cpus = {0}}), Rows{"make+0x8 1 1"});
  EXPECT_EQ(Grouped(options, {.time = {9000, 9000}}), Rows{"make+0x8 1 4"});
  EXPECT_EQ(Grouped({.sort = {"comm"}}, FilterOf({{"site", "make"}})),
            (Rows{"user 2 6", "maker 1 1"}));
}

TEST_F(MemTest, ChainsAreWeightedByCostOrElseBySamples) {
  Touch({"load+0x8", "a+0x8", "load+0x10"}, kObject, 30);
  Touch({"load+0x8", "b+0x8"}, kObject, 10);
  for (int i = 0; i < 3; ++i) Touch({"store", "a+0x8"}, kObject, 0, kStore);
  Touch({"store", "b+0x8"}, kObject, 0, kStore);
  const Report report = Make({.sort = {"sym"}, .call_chains = true});
  const Table& rows = TableAt(report, "rows");
  EXPECT_EQ(RowsText(rows, {"sym", "callers_by"}), (Rows{"load weight", "store samples"}));
  EXPECT_EQ(Chains(rows, 0), (Rows{"0 load 40 100", "1 a 30 75", "2 load 30 75", "1 b 10 25"}));
  EXPECT_EQ(Chains(rows, 1), (Rows{"0 store 4 100", "1 a 3 75", "1 b 1 25"}));
}

TEST_F(MemTest, WithNoWeightAtAllSharesAreOfSamples) {
  for (int i = 0; i < 3; ++i) Touch({"a"}, kObject, 0, kStore);
  Touch({"b"}, kObject, 0, kStore);
  const Report report = Make({.sort = {"sym"}});
  EXPECT_EQ(CellText(TableAt(report, "."), 0, "percent_of"), "samples");
  EXPECT_EQ(std::stod(CellText(TableAt(report, "rows"), 0, "percent")), 75);
}

TEST_F(MemTest, WeightsThatWouldWrapGiveNoShareOverAHundred) {
  Touch({"a"}, kObject, UINT64_MAX - 1);
  Touch({"b"}, kObject, 3);
  EXPECT_LE(std::stod(CellText(TableAt(Make({.sort = {"sym"}}), "rows"), 0, "percent")), 100);
}

TEST_F(MemTest, NoSamplesGiveNoRowsAndSayWhy) {
  builder_.Kmalloc("a+0x8", kObject, 8, 8);
  const Report report = Make({.call_chains = true});
  EXPECT_TRUE(TableAt(report, "rows").rows.empty());
  EXPECT_EQ(NoticeKinds(report.notices), Rows{"no_samples"});

  builder_.Define({.name = "cycles", .is_tracepoint = false, .fields = {{"ip"}}})
      .Emit("cycles", {1});
  EXPECT_EQ(NoticeKinds(Make({}).notices), Rows{"no_data_address"});
}

// The shifts are the PERF_MEM_*_SHIFT of linux/perf_event.h.
TEST(DataSourceTest, NamesEachField) {
  const auto field = [](uint64_t value, unsigned shift) { return value << shift; };
  EXPECT_EQ(DataSource(field(0x100 | 0x2, 5)).Level(), "Remote RAM (1 hop) hit");
  EXPECT_EQ(DataSource(field(0x8 | 0x20 | 0x4, 5)).Level(), "L1 or L2 miss");
  EXPECT_EQ(DataSource(field(0x2, 5) | field(0xd, 33) | field(1, 37) | field(3, 43)).Level(),
            "Remote RAM (another socket) hit");
  EXPECT_EQ(DataSource(field(0x10, 19)).Snoop(), "HitM");
  EXPECT_EQ(DataSource(field(0x2, 38)).Snoop(), "Peer");
  EXPECT_EQ(DataSource(field(0x20 | 0x2, 26)).Tlb(), "Walker hit");
  EXPECT_EQ(DataSource(field(0x2, 24)).Locked(), true);
  EXPECT_EQ(DataSource(0x2).Locked(), false);
}

TEST(DataSourceTest, WhatIsNotAvailableIsUnknown) {
  constexpr uint64_t kPerfMemNa = 0x1e05080021;
  for (const DataSource source : {DataSource(kPerfMemNa), DataSource(0)}) {
    EXPECT_FALSE(source.Level() || source.Snoop() || source.Tlb() || source.Locked().has_value());
    EXPECT_FALSE(source.is_load() || source.is_store());
  }
}

}  // namespace
}  // namespace kmem
