#include <gtest/gtest.h>

#include "kmem/analysis/census/account.h"

namespace kmem {
namespace {

// A machine of 1,000 pages. Its counters give 500 free, 20 on a CPU's list, 100 of users, 60 of
// slab, 10 of page tables, 40 of vmalloc and 8 per-CPU, which leaves 262.
struct MadeMachine {
  std::string users = "0x1828 0 60\n0x28 2 36\n0x8 0 4\n";
  std::string free = "0x400 0 500\n";
  std::string slab = "0x80 3 60\n";
  std::string page_tables = "0x4000000 0 10\n";
  std::string plain = "0x0 0 314\n0x800 2 16\n";
  std::string outside = "0x100000000 0 77\n0x100000 0 999\n0x800000 0 5\n";

  // In pages: driver_pages and what is unaccounted.
  std::pair<int64_t, int64_t> Pages() const {
    const Snapshot snapshot{
        .files = {{"meminfo",
                   "MemTotal: 4000 kB\nMemFree: 2000 kB\nMemAvailable: 2000 kB\nBuffers: 0 kB\n"
                   "Cached: 160 kB\nAnonPages: 240 kB\nShmem: 0 kB\nSlab: 240 kB\n"
                   "SReclaimable: 40 kB\nSUnreclaim: 200 kB\nPageTables: 40 kB\n"
                   "VmallocUsed: 160 kB\nPercpu: 32 kB\n"},
                  {"buddyinfo", "Node 0, zone Normal 4 0 0 62\n"},
                  {"zoneinfo",
                   "Node 0, zone Normal\n  pages free 500\n  managed 1000\n  pagesets\n"
                   "    cpu: 0\n      count: 20\n"},
                  {"kpageflags", users + free + slab + page_tables + plain + outside}}};
    const BalanceSheet sheet = MakeAccount(snapshot, {.page_size = 4096}).sheet;
    const std::optional<uint64_t> bytes = sheet.Find(sheet_line::kDriverPages);
    return {bytes ? static_cast<int64_t>(*bytes / 4096) : -1,
            sheet.unaccounted_bytes().value() / 4096};
  }
};

using DriverAndRest = std::pair<int64_t, int64_t>;

TEST(DriverPagesTest, TheyAreThePlainPagesThatNoCounterGives) {
  EXPECT_EQ(MadeMachine{}.Pages(), DriverAndRest(262, 0));
}

TEST(DriverPagesTest, TheyAreMeasuredAndAreNotTheRemainder) {
  // Pages that are pinned after their file is gone stay on the LRU, and leave every counter.
  const MadeMachine pinned{.users = "0x1828 0 60\n0x28 0 240\n", .plain = "0x0 0 130\n"};
  EXPECT_EQ(pinned.Pages(), DriverAndRest(62, 200));
}

TEST(DriverPagesTest, WhatCountersGiveAndFlagsMissIsNotTheirs) {
  const std::string pinned = "0x1828 0 60\n0x28 0 240\n";
  const MadeMachine large_kmallocs{
      .users = pinned, .slab = "0x80 0 28\n", .plain = "0x0 0 130\n0x0 4 32\n"};
  const MadeMachine old_kernel{
      .users = pinned, .free = "0x400 0 66\n", .page_tables = "", .plain = "0x0 0 574\n"};
  const MadeMachine unflagged_hole{.users = pinned, .plain = "0x0 0 230\n"};
  for (const MadeMachine& machine : {large_kmallocs, old_kernel, unflagged_hole}) {
    EXPECT_EQ(machine.Pages(), DriverAndRest(62, 200));
  }
}

TEST(DriverPagesTest, TheyNeverOverlapALineAndAreUnknownFromAGarbledCensus) {
  EXPECT_EQ((MadeMachine{.free = "0x400 0 490\n", .plain = "0x0 0 340\n"}.Pages()),
            DriverAndRest(262, 0));
  EXPECT_EQ(MadeMachine{.slab = "0x80 3\n"}.Pages(), DriverAndRest(-1, 262));
}

}  // namespace
}  // namespace kmem
