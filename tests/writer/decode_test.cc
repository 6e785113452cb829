#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "kmem/format/proc_modules.h"
#include "kmem/writer/decode/c_expression.h"
#include "kmem/writer/decode/page_pairs.h"
#include "kmem/writer/decode/perf_record.h"
#include "kmem/writer/decode/record_sorter.h"
#include "kmem/writer/decode/ring_page.h"
#include "kmem/writer/decode/tracepoint_format.h"

namespace kmem {
namespace {

class TargetBytes {
 public:
  explicit TargetBytes(ByteOrder order) : order_(order) {}

  TargetBytes& Put(size_t size, std::initializer_list<uint64_t> values) {
    for (const uint64_t value : values) {
      for (size_t i = 0; i < size; ++i) {
        bytes.push_back(
            static_cast<char>(value >> 8 * (order_ == ByteOrder::kBig ? size - 1 - i : i)));
      }
    }
    return *this;
  }

  std::string bytes;

 private:
  ByteOrder order_;
};

constexpr std::array kBothOrders = {ByteOrder::kLittle, ByteOrder::kBig};

TEST(CExpression, FollowsTheTargetsIntegerTypes) {
  EXPECT_EQ(EvaluateConstant("(unsigned long)~(( gfp_t)0x400u)", 8), 0xfffffbffU);
  EXPECT_EQ(EvaluateConstant("-1UL", 4), 0xffffffffU);
  EXPECT_EQ(EvaluateConstant("-1UL", 8), UINT64_MAX);
  EXPECT_EQ(EvaluateConstant("-1 < 0u", 8), 0U);
  EXPECT_EQ(EvaluateConstant("(u8)0x1ff + 010 * 2 - 7 % 4", 8), 268U);
  EXPECT_EQ(EvaluateConstant("(21 - 12) < (11 - 1) ? sizeof(long) : 1 << 2 | 1", 4), 4U);
}

TEST(CExpression, RefusesWhatIsNoConstant) {
  for (const char* text : {"", "1 +", "(1", "1 / 0", "1 << 32", "REC->order", "09", "1 2"}) {
    EXPECT_EQ(EvaluateConstant(text, 8), std::nullopt) << text;
  }
  EXPECT_EQ(EvaluateConstant(std::string(100000, '(') + "1" + std::string(100000, ')'), 8),
            std::nullopt);
}

constexpr const char* kEveryKindOfField = R"(name: probe
ID: 42
format:
	field:unsigned short common_type;	offset:0;	size:2;	signed:0;
	field:int common_pid;	offset:4;	size:4;	signed:1;
	field:short state;	offset:8;	size:2;	signed:1;
	field:u16 mask;	offset:10;	size:2;	signed:0;
	field:char comm[4];	offset:12;	size:4;	signed:0;
	field:s16 steps[2];	offset:16;	size:4;	signed:1;
	field:__data_loc char[] name;	offset:20;	size:4;	signed:0;
	field:__rel_loc u8[] blob;	offset:24;	size:4;	signed:0;

print fmt: "%s, %s", __print_symbolic(REC->state, { -2, "GONE" }, { -1, ((void *)0) }), REC->mask ? __print_flags(REC->mask, ",", { 1UL << A_BIT, "A" }, { 1, "B" }) : "-"
)";

TEST(TracepointFormat, DecodesEveryKindOfFieldInEitherOrder) {
  for (const ByteOrder order : kBothOrders) {
    TargetBytes payload(order);
    payload.Put(2, {42, 0}).Put(4, {77}).Put(2, {0xfffe, 9}).Put(1, {'s', 'h', 0, 'x'});
    payload.Put(2, {3, 0xffff}).Put(4, {3 << 16 | 28, 2 << 16 | 3}).Put(1, {'a', 'b', 0, 0, 7});
    const TracepointFormat format("test", kEveryKindOfField, 0, {order, 4});
    EventParts parts;
    ASSERT_TRUE(format.Decode(payload.bytes, parts));
    EXPECT_EQ(format.CommonPid(payload.bytes), 77);
    EXPECT_EQ(parts.values, (std::vector<uint64_t>{UINT64_MAX - 1, 9, 0, 1, 2, 3}));
    const std::string steps = TargetBytes(ByteOrder::kLittle).Put(8, {3, UINT64_MAX}).bytes;
    EXPECT_EQ(parts.strings, (std::vector<std::string_view>{"sh", steps, "ab", {"\0\7", 2}}));
    for (size_t size = 0; size < payload.bytes.size(); ++size) {
      EXPECT_FALSE(format.Decode(std::string_view(payload.bytes).substr(0, size), parts));
    }
  }
}

TEST(TracepointFormat, AsksForUnresolvedNamesAndOtherwiseShowsHex) {
  const TracepointFormat bare("test", kEveryKindOfField, 0, {});
  EXPECT_TRUE(bare.notice().has_value());
  EXPECT_EQ(bare.schema().fields[0].names->Format(UINT64_MAX - 1), "GONE");
  EXPECT_EQ(bare.schema().fields[1].names->Format(9), "0x9");

  const TracepointFormat helped("test", kEveryKindOfField, 0, {}, [](std::string_view name) {
    return name == "A_BIT" ? std::optional<int64_t>(3) : std::nullopt;
  });
  EXPECT_FALSE(helped.notice().has_value());
  EXPECT_EQ(helped.schema().fields[1].names->Format(9), "A,B");
  EXPECT_EQ(helped.schema().fields[1].names->Format(0), "-");
}

TEST(TracepointFormat, FindsThePageblockOrderWhereItIsAConstant) {
  const auto order_in = [](const std::string& argument) {
    const std::string text =
        "name: mm_page_alloc_extfrag\nID: 1\n"
        "print fmt: \"pfn=%lu pageblock_order=%d\", f(REC->pfn, 1), " +
        argument;
    return TracepointFormat("kmem", text, 0, {}).pageblock_order();
  };
  EXPECT_EQ(order_in("(21 - 12)"), 9U);
  EXPECT_EQ(order_in("pageblock_order"), std::nullopt);
}

TEST(PerfRecordParser, StepsOverEveryPartOfASample) {
  PerfAttr attr;
  attr.sample_type = 0xfffff;                   // From IP to PHYS_ADDR.
  attr.read_format = 0x1f;                      // A group, with both times, ids and losses.
  attr.branch_sample_type = 1 << 17 | 1 << 19;  // An index, and counters.
  attr.sample_regs_user = 0b101;
  attr.sample_regs_intr = 0b1;
  for (const ByteOrder order : kBothOrders) {
    TargetBytes record(order);
    record.Put(4, {9}).Put(2, {1, 0}).Put(8, {11, 0x1000}).Put(4, {5, 6});
    record.Put(8, {999, 0x2000, 11, 12}).Put(4, {3, 0}).Put(8, {4000});
    record.Put(8, {2, 0, 0, 1, 11, 0, 2, 12, 0});  // read
    record.Put(8, {1, 0x1004}).Put(4, {4, 0});     // callchain, raw
    record.Put(8, {1, 0, 1, 2, 3, 4});             // branches
    record.Put(8, {2, 1, 2, 8, 0, 8});             // user registers and stack
    record.Put(8, {70, 0x142, 0, 2, 1, 0x3000});
    const PerfRecordParser parser(attr, order);
    PerfSample sample;
    ASSERT_TRUE(parser.ParseSample(record.bytes, sample));
    EXPECT_EQ(parser.Id(record.bytes), 11U);
    EXPECT_EQ(parser.Time(record.bytes), 999U);
    EventParts parts;
    parser.FillSampleValues(sample, parts);
    EXPECT_EQ(parts.values, (std::vector<uint64_t>{0x1000, 0x2000, 0x3000, 4000, 70, 0x142, 1}));
    for (size_t size = PerfRecordHeader::kBytes; size < record.bytes.size(); ++size) {
      EXPECT_FALSE(parser.ParseSample(std::string_view(record.bytes).substr(0, size), sample));
    }
  }
}

TEST(RecordSorter, IsAStableSortUpToEachWatermark) {
  using Seen = std::pair<uint64_t, std::string>;
  std::vector<Seen> added;
  std::vector<Seen> consumed;
  RecordSorter sorter(
      [&](const auto& record) { consumed.emplace_back(record.time_ns, record.bytes); });
  std::mt19937 random(1);  // NOLINT(cert-msc*)
  for (uint64_t round = 0; round < 50; ++round) {
    for (uint64_t i = 0; i < 600; ++i) {
      added.emplace_back(100 * round + i % 200 / 2 + random() % 3 * 20,
                         std::to_string(added.size()));
      sorter.Add(added.back().first, 0, added.back().second);
    }
    sorter.Release(100 * round + 99);
    EXPECT_LE(consumed.back().first, 100 * round + 99);
  }
  sorter.ReleaseAll();
  std::stable_sort(added.begin(), added.end(),
                   [](const Seen& a, const Seen& b) { return a.first < b.first; });
  EXPECT_TRUE(consumed == added);
}

TEST(RecordSorter, ReleasesTheOldestRatherThanPassItsLimit) {
  uint64_t consumed = 0;
  RecordSorter sorter([&](const auto& record) { EXPECT_EQ(record.time_ns, consumed++); }, 1 << 20);
  for (uint64_t i = 0; i < 5000; ++i) {
    sorter.Add(i, 0, std::string(1024, 'x'));
    ASSERT_LE(i - consumed, 1024U);
  }
  sorter.ReleaseAll();
  EXPECT_EQ(consumed, 5000U);
}

TEST(RingPageReader, FollowsPaddingAndAbsoluteStampsAndStopsAtNonsense) {
  TargetBytes page(ByteOrder::kLittle);
  page.Put(8, {1000, uint64_t{1} << 31 | 44});
  page.Put(4, {5 << 5 | 29, 8, 0});  // A discarded event.
  page.Put(4, {1 << 5 | 1, 0xaa});
  page.Put(4, {7 << 5 | 31, 2});  // The time is now 2 << 27 | 7.
  page.Put(4, {1, 0xbb});
  page.Put(4, {0, 4000});  // Longer than the page.
  RingPageReader reader(page.bytes, {}, ByteOrder::kLittle);
  EXPECT_TRUE(reader.missed_events());
  EXPECT_EQ(reader.missed_count(), std::nullopt);
  std::vector<uint64_t> times;
  for (RingRecord record; reader.Next(record);) times.push_back(record.time_ns);
  EXPECT_EQ(times, (std::vector<uint64_t>{1006, 2 << 27 | 7}));
  EXPECT_TRUE(reader.damaged());
}

std::vector<PagePair> PairsOnLine(uint64_t base, uint64_t size,
                                  std::initializer_list<uint64_t> pfns) {
  std::vector<PagePair> pairs;
  for (const uint64_t pfn : pfns) pairs.push_back({base + size * pfn, pfn});
  return pairs;
}

TEST(PagePairs, ALineReachesPastItsPairsOnlyInASingleArray) {
  const std::vector<PagePair> pairs = PairsOnLine(0xeedf9000, 36, {0x40300, 0x40210, 0x41000});
  EXPECT_EQ(SolvePageLayout(pairs, 32, PageArray::kUnknown, "")->ranges,
            (std::vector<PageRange>{{0x40210, 0xdf1, 0xeedf9000 + 36 * 0x40210}}));
  EXPECT_EQ(SolvePageLayout(pairs, 32, PageArray::kSingle, "")->PfnToPage(0x50000),
            0xeedf9000 + 36 * 0x50000);
  const std::vector<PagePair> vmemmap = PairsOnLine(0xffffdf1dc0000000, 64, {5, 6, 9});
  EXPECT_EQ(SolvePageLayout(vmemmap, 64, PageArray::kUnknown, "")->PfnToPage(0),
            0xffffdf1dc0000000);
}

TEST(PagePairs, TooFewOrContradictingPairsGiveNoLayout) {
  EXPECT_FALSE(SolvePageLayout(PairsOnLine(0x1000, 64, {1, 2}), 64, PageArray::kSingle, ""));
  std::vector<PagePair> pairs = PairsOnLine(0x1000, 64, {1, 2, 3, 4});
  const std::optional<PageLayout> layout = SolvePageLayout(pairs, 64, PageArray::kSingle, "");
  EXPECT_TRUE(ConfirmsPageLayout(pairs, *layout));
  pairs.push_back({0x9000, 5});
  EXPECT_FALSE(ConfirmsPageLayout(pairs, *layout));
  EXPECT_FALSE(SolvePageLayout(pairs, 64, PageArray::kSingle, ""));
}

TEST(ProcModules, SortsByAddressAndKnowsHiddenAddresses) {
  EXPECT_EQ(ParseProcModules("b 8192 1 a, Live 0xC0002000 (OE)\r\n\r\na 4096 0 - Live 0xc0001000")
                .modules,
            (std::vector<ModuleLoad>{{"a", 0xc0001000, 4096}, {"b", 0xc0002000, 8192}}));
  EXPECT_TRUE(ParseProcModules("a 4096 0 - Live 0x00000000\n").hidden);
  EXPECT_THROW(ParseProcModules("Module Size Used by\n"), Error);
}

TEST(ProcModules, AModuleEndsWhereTheNextBegins) {
  EXPECT_EQ(ParseProcModules("b 65536 0 - Live 0x3000\na 65536 0 - Live 0x1000\n").modules,
            (std::vector<ModuleLoad>{{"a", 0x1000, 0x2000}, {"b", 0x3000, 65536}}));
}

}  // namespace
}  // namespace kmem
