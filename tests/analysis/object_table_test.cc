#include "kmem/analysis/lifetimes/object_table.h"

#include <gtest/gtest.h>

#include <random>
#include <tuple>
#include <vector>

#include "kmem/format/limits.h"

namespace kmem {
namespace {

// Enough objects to grow past the sparse stage, where entries spill into later buckets.
TEST(ObjectTable, HoldsExactlyWhatWasPutInAndNotTakenOut) {
  constexpr uint64_t kAddresses = 300'000;
  std::mt19937_64 random(kAddresses);  // NOLINT(cert-msc32-c,cert-msc51-cpp): it must repeat.
  ObjectTable table;
  std::vector<uint64_t> times(kAddresses + 1);  // By address / 8; 0 if it is not outstanding.
  for (uint64_t time_ns = 1; time_ns < 3 * kAddresses; ++time_ns) {
    const uint64_t address = 8 * (1 + random() % kAddresses);
    uint64_t& expected = times[address / 8];
    const ObjectTable::Place place = table.Find(address);
    ASSERT_EQ(place.found() ? place.Get().time_ns : 0, expected);
    if (expected == 0) {
      place.Put({.address = address, .time_ns = expected = time_ns});
    } else if (random() % 2 == 0) {
      place.Erase();
      expected = 0;
    }
  }
  std::vector<uint64_t> found(times.size());
  table.ForEach([&](const Allocation& entry) { found[entry.address / 8] += entry.time_ns; });
  EXPECT_EQ(found, times);
}

TEST(ObjectTable, KeepsEveryBitOfNeighbouringEntries) {
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): it must repeat.
  constexpr std::array<uint32_t, 6> kCpus = {0, 126, 127, 8191, limits::kCpus - 1, kUnknownCpu};
  std::vector<Allocation> all;
  ObjectTable table;
  for (uint32_t i = 0; i < 20'000; ++i) {
    const EntryId entry{i % 2 == 0 ? Ledger::kMostEntries - i : i};
    all.push_back({random() | 1, random(), entry, kCpus.at(random() % kCpus.size())});
    table.Find(all.back().address).Put(all.back());
  }
  for (const Allocation& put : all) {
    const Allocation got = table.Find(put.address).Get();
    ASSERT_EQ(std::tie(got.address, got.time_ns, got.entry, got.cpu),
              std::tie(put.address, put.time_ns, put.entry, put.cpu));
  }
}

}  // namespace
}  // namespace kmem
