#include <gtest/gtest.h>

#include <map>

#include "kmem/format/text.h"
#include "kmem/writer/live/probes/probe_points.h"
#include "kmem/writer/live/probes/probe_translator.h"

namespace kmem {
namespace {

// Feeds a translator, and keeps what it makes as "NAME VALUE... [FRAME...]".
class ProbeBench : public EventReceiver {
 public:
  using Part = Kprobe::Part;

  explicit ProbeBench(uint32_t word_bytes = 8)
      : translator(Schemas(word_bytes), 4096, word_bytes) {}

  void Feed(const Kprobe& kprobe, int32_t tid, const std::map<std::string, uint64_t>& fields,
            const std::vector<uint64_t>& array = {}, const std::vector<uint64_t>& stack = {}) {
    Schema schema{.fields = {{"from0", FieldKind::kUnsignedArray}}};
    std::vector<uint64_t> values = {0};
    for (const auto& [name, value] : fields) {
      schema.fields.push_back({name});
      values.push_back(value);
    }
    std::string bytes;
    for (const uint64_t element : array) {
      for (int shift = 0; shift < 64; shift += 8)
        bytes.push_back(static_cast<char>(element >> shift));
    }
    const std::vector<std::string_view> strings = {bytes};
    translator.Translate(kprobe, schema, {1, 0, {tid, tid}, values, strings, stack}, *this);
  }

  Collector::Likeness OnEvent(const Schema& schema, const NewEvent& event) override {
    EXPECT_EQ(event.values.size(), schema.fields.size());
    std::string& text = made.emplace_back(schema.name.substr(kProbeSystem.size()));
    for (const uint64_t value : event.values) text += " " + Hex(value);
    for (const uint64_t frame : event.kernel_stack) text += " <" + Hex(frame);
    return {};
  }
  bool OnEventLike(const Schema& /*schema*/, const Collector::Likeness& /*likeness*/,
                   uint64_t /*time_ns*/, uint32_t /*cpu*/, const Task& /*task*/,
                   uint64_t /*address*/) override {
    return false;
  }
  void OnRecord(HistoryRecord /*record*/) override {}
  void OnNotice(const Notice& /*notice*/) override {}
  void OnReopened() override {}

  ProbeTranslator translator;
  std::vector<std::string> made;

 private:
  static std::vector<Schema> Schemas(uint32_t word_bytes) {
    std::vector<Schema> all;
    all.reserve(kProbeEvents.size());
    for (const ProbeEventInfo& info : kProbeEvents) {
      all.push_back(ProbeSchema(info.event, 0, word_bytes, {}));
    }
    return all;
  }
};

using MadeEvents = std::vector<std::string>;
const Kprobe kVmallocEntry{ProbeEvent::kVmalloc, Kprobe::Part::kEntry};
const Kprobe kVmallocReturn{ProbeEvent::kVmalloc, Kprobe::Part::kReturn};

TEST(ProbeTranslator, PairsNestedCallsWithinEachThread) {
  ProbeBench bench;
  bench.Feed(kVmallocReturn, 1, {{"result", 0x9000}});  // It began before the recording.
  bench.Feed(kVmallocEntry, 1, {{"size", 0x400001}, {"site0", 0xa}, {"caller", 0x2}}, {}, {1, 3});
  bench.Feed(kVmallocEntry, 2, {{"size", 1}, {"site0", 0xb}, {"gfp", 0x500000cc0}});
  bench.Feed(kVmallocEntry, 1, {{"size", 0x2000}, {"site0", 0xc}});
  bench.Feed(kVmallocReturn, 1, {{"result", 0x1000}});
  bench.Feed(kVmallocReturn, 1, {{"result", 0x2000}});
  bench.Feed(kVmallocReturn, 2, {{"result", 0}});
  EXPECT_EQ(bench.made, (MadeEvents{"vmalloc 0xc 0x1000 0x2000 0x2000 0x0",
                                    "vmalloc 0xa 0x2000 0x400001 0x401000 0x0 <0x1 <0x2 <0x3",
                                    "vmalloc 0xb 0x0 0x1 0x1000 0xcc0"}));
}

TEST(ProbeTranslator, FindsTheCallerBehindAWidePageProtection) {
  ProbeBench bench(4);
  bench.Feed(kVmallocEntry, 1,
             {{"size", 1}, {"site0", 8}, {"site1", 0xffffffff}, {"site2", 0xbf000010}});
  bench.Feed(kVmallocReturn, 1, {{"result", 0x1000}});
  EXPECT_EQ(bench.made, MadeEvents{"vmalloc 0xbf000010 0x1000 0x1 0x1000 0x0"});
}

TEST(ProbeTranslator, GivesOneFreeOfAnAreaAndNoneOfAMapping) {
  ProbeBench bench;
  const Kprobe backup{ProbeEvent::kVfree, Kprobe::Part::kBackup};
  for (const uint64_t area : {0x1000, 0x2000}) {
    bench.Feed(kVmallocEntry, 1, {{"size", 1}});
    bench.Feed(kVmallocReturn, 1, {{"result", area}});
  }
  bench.made.clear();
  bench.Feed({ProbeEvent::kVfree}, 1, {{"ptr", 0x1000}});
  for (const uint64_t area : {0x1000, 0x2000, 0x3000}) bench.Feed(backup, 1, {{"ptr", area}});
  EXPECT_EQ(bench.made, (MadeEvents{"vfree 0x0 0x1000", "vfree 0x0 0x2000"}));
}

TEST(ProbeTranslator, KeepsNothingBeyondAnArrayAndCountsWhatItCouldNotFetch) {
  ProbeBench bench;
  const Kprobe rest{ProbeEvent::kSlabFreeBulk, Kprobe::Part::kWhole, 16};
  bench.Feed({ProbeEvent::kSlabFreeBulk}, 1, {{"count", 2}}, {0xa, 0xb, 0x5ec2e7});
  bench.Feed(rest, 1, {{"count", 17}}, {0xc, 0x5ec2e7});
  EXPECT_EQ(bench.made, (MadeEvents{"slab_free_bulk 0x0 0xa", "slab_free_bulk 0x0 0xb",
                                    "slab_free_bulk 0x0 0xc"}));
  bench.Feed(rest, 1, {{"count", 130}, {"array", 0x1000}});
  bench.Feed(rest, 1, {{"count", 500}, {"array", 0x1010}});  // RCU's.
  EXPECT_EQ(bench.translator.missed(ProbeEvent::kSlabFreeBulk), 2U);
}

TEST(ProbeTranslator, TakesOnlyThePagesThatABulkCallAddedWithoutAnEvent) {
  ProbeBench bench;
  const auto call = [&](const std::vector<uint64_t>& before, const std::vector<uint64_t>& after) {
    bench.Feed({ProbeEvent::kPageAllocBulk, Kprobe::Part::kEntry}, 1, {{"array", 8}, {"count", 4}},
               before);
    bench.Feed({ProbeEvent::kPageAllocBulk, Kprobe::Part::kReturn}, 1, {{"result", 3}}, after);
  };
  call({0xa, 0, 0, 0, 0}, {0xa, 0xb, 0xc, 0, 0xf});
  call({0xa, 0xb, 0, 0}, {0xa, 0xb, 0xd, 0});
  EXPECT_EQ(bench.made, (MadeEvents{"page_alloc_bulk 0xb 0x0 0x0", "page_alloc_bulk 0xc 0x0 0x0"}));
}

TEST(ProbePoints, KfreeRcuTakesAnOffsetOrThePointer) {
  EXPECT_EQ(KfreeRcuObject(0xc0001040, 0x40), 0xc0001000U);
  EXPECT_EQ(KfreeRcuObject(0xc0001040, 0xc0001000), 0xc0001000U);
  EXPECT_EQ(KfreeRcuObject(0, 0xc0001000), 0xc0001000U);
}

TEST(ProbePoints, ARangeIsCutIntoAlignedBlocks) {
  EXPECT_EQ(BlocksOfRange(6, 19), (std::vector<PageBlock>{{6, 1}, {8, 3}, {16, 1}, {18, 0}}));
  EXPECT_EQ(BlocksOfRange(0, 1 << 19), (std::vector<PageBlock>{{0, 18}, {1 << 18, 18}}));
}

// The places are those of each architecture's ABI.
TEST(CallConvention, FindsTheNinthArgument) {
  EXPECT_EQ(CallConvention("x86_64", 8).Argument(9), "+24($stack)");
  EXPECT_EQ(CallConvention("i686", 4).Argument(9), "+24($stack)");
  EXPECT_EQ(CallConvention("aarch64", 8).Argument(9), "+0($stack)");
  EXPECT_EQ(CallConvention("armv7l", 4).Argument(9), "+16($stack)");
  EXPECT_EQ(CallConvention("s390x", 8).Argument(9), "+184($stack)");
  EXPECT_EQ(CallConvention("armv8l", 8).Argument(1), "%x0");
  EXPECT_EQ(CallConvention("sparc64", 8).Argument(2), "$arg2");
}

}  // namespace
}  // namespace kmem
