#include "kmem/format/text.h"

#include <gtest/gtest.h>

#include "kmem/format/error.h"
#include "kmem/format/kernel_symbols.h"
#include "kmem/format/page_layout.h"
#include "kmem/format/schema.h"

namespace kmem {
namespace {

TEST(Text, SecondsAreExactToTheNanosecond) {
  EXPECT_EQ(ParseSeconds("1700000000.123456789"), 1700000000123456789U);
  EXPECT_EQ(ParseSeconds(".5"), 500000000U);
  for (const char* bad : {"", ".", "-1", "1e3", "1,5", "1.2.3", "99999999999999"}) {
    EXPECT_FALSE(ParseSeconds(bad)) << bad;
  }
}

TEST(Text, DurationsTakeUnitsAsPeopleTypeThem) {
  constexpr uint64_t kSecond = 1'000'000'000;
  const std::vector<std::pair<const char*, uint64_t>> cases = {
      {"0.5", kSecond / 2},       {"7ns", 7},
      {"340 us", 340'000},        {"340\u00b5s", 340'000},
      {"1.5MS", 1'500'000},       {" 2 s ", 2 * kSecond},
      {"5m", 300 * kSecond},      {"5min", 300 * kSecond},
      {"1h30m", 5'400 * kSecond}, {"1 Hour 30 mins", 5'400 * kSecond},
      {".5d", 43'200 * kSecond}};
  for (const auto& [text, time_ns] : cases) EXPECT_EQ(ParseDuration(text), time_ns) << text;
  for (const char* bad : {"", "s", "-1s", "1h30", "1m30m", "1 2", "1:30", "1,5s", "5 months", "1e3",
                          "213504d", "213503d24h"}) {
    EXPECT_FALSE(ParseDuration(bad)) << bad;
  }
}

TEST(Text, NumberListsStopAtTheirBound) {
  EXPECT_EQ(ParseNumberList("9 - 10, 1", 10), (std::vector<uint32_t>{1, 9, 10}));
  EXPECT_EQ(ParseNumberList("4294967295", UINT32_MAX), std::vector<uint32_t>{UINT32_MAX});
  for (const char* bad : {"11", "1-11", "1-", "-1"}) EXPECT_FALSE(ParseNumberList(bad, 10)) << bad;
}

TEST(Text, OnlyAsciiLettersHaveACase) {
  EXPECT_EQ(ToLower("GFP_[\xc4]@z"), "gfp_[\xc4]@z");
  EXPECT_TRUE(EqualsIgnoringCase("Stack", "sTACK"));
  EXPECT_FALSE(EqualsIgnoringCase("stack", "stacks"));
  EXPECT_TRUE(StartsWithIgnoringCase("MemTotal:", "memtotal"));
  EXPECT_FALSE(StartsWithIgnoringCase("Mem", "memtotal"));
}

TEST(Text, SizesTakeBinarySuffixesInAnyCase) {
  EXPECT_EQ(ParseSize("4096"), 4096U);
  for (const char* text : {"64k", "64KB", "64Ki", " 64 kib ", "65536 Bytes", "0x10000"}) {
    EXPECT_EQ(ParseSize(text), 65536U) << text;
  }
  EXPECT_EQ(ParseSize("1.5MiB"), 1572864U);
  for (const char* bad : {"", "M", "1.5", "3x", "1Mx", "99999999999T"}) {
    EXPECT_FALSE(ParseSize(bad)) << bad;
  }
  EXPECT_EQ(FormatSize(1048575), "1.0 MiB");
  EXPECT_EQ(FormatSize(UINT64_MAX), "16.0 EiB");
}

TEST(Text, CpuListsMayHaveGapsAndOverlaps) {
  EXPECT_EQ(ParseCpuList("2-3,0,3\n"), (std::vector<uint32_t>{0, 2, 3}));
  EXPECT_EQ(FormatCpuList({0, 2, 3}), "0,2-3");
  for (const char* bad : {"", "3-1", "0,,1", "0-99999999"}) EXPECT_FALSE(ParseCpuList(bad)) << bad;
}

TEST(Text, GlobTakesBracketsLiterally) {
  EXPECT_TRUE(GlobMatch("*_alloc_?node", "shmem_alloc_alloc_inode"));
  EXPECT_TRUE(GlobMatch("[kernel]", "[kernel]"));
  EXPECT_FALSE(GlobMatch("alloc_page", "alloc_page_buffers"));
}

TEST(Symbols, ReadTheSameHoweverTheFileWasSaved) {
  const std::string plain = "1000 T _stext\n2000 t second\nc000 t init_once\t[fat]\n";
  const KernelSymbols saved = KernelSymbols::Parse(
      "\xef\xbb\xbf"
      "0000C000 t init_once  [fat]\r\n\r\n  2000 t second \r\n1000 T _stext");
  EXPECT_EQ(saved.ToText(), plain);
  EXPECT_EQ(saved[2].module, "fat");
  EXPECT_EQ(saved.IndexAtOrBefore(0x2fff), 1U);
  EXPECT_FALSE(saved.IndexAtOrBefore(0xfff));
}

TEST(Symbols, AllZeroAddressesAreHiddenAndNotReal) {
  const KernelSymbols hidden = KernelSymbols::Parse("00000000 T _stext\n  (null) t other\n");
  EXPECT_TRUE(hidden.hidden());
  EXPECT_TRUE(hidden.empty());
  EXPECT_FALSE(KernelSymbols::Parse("0 A fixed_percpu_data\n1000 T _stext\n").hidden());
  EXPECT_THROW(KernelSymbols::Parse("1000 T _stext\nfat 81920 1 vfat, Live\n"), Error);
}

TEST(ValueNames, FlagsPrintInTableOrderAndTheRestInHex) {
  const ValueNames names{.zero = "none", .entries = {{0xcc0, "GFP_KERNEL"}, {0x40, "__GFP_IO"}}};
  EXPECT_EQ(names.Format(0), "none");
  EXPECT_EQ(names.Format(0xcc0), "GFP_KERNEL");
  EXPECT_EQ(names.Format(0x1040), "__GFP_IO|0x1000");
}

// The pairs are the kernel's own, from a 32-bit ARM guest whose RAM starts at pfn 0x40000.
TEST(PageLayout, ConvertsExactlyAndRefusesWhatLiesBetweenDescriptors) {
  const PageLayout layout = LinearPageLayout(36, 0x43800, 0xef777000, 32, "user");
  EXPECT_EQ(layout.PageToPfn(0xeffc6504), 0x7e979U);
  EXPECT_EQ(layout.PfnToPage(0x7aac8), 0xeff39420U);
  EXPECT_FALSE(layout.PageToPfn(0xeffc6508));
  EXPECT_FALSE(layout.PfnToPage(0x10000000));
}

}  // namespace
}  // namespace kmem
