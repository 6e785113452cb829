#include "kmem/format/history.h"

#include <gtest/gtest.h>

#include "kmem/format/bytes.h"
#include "kmem/format/history_codec.h"

namespace kmem {
namespace {

History HistoryOf(const std::vector<HistoryRecord>& records) {
  History history;
  for (const HistoryRecord& record : records) history.Add(record);
  return history;
}

Mapping MappingOf(int32_t pid, uint64_t start, uint64_t length, const char* path) {
  return {.pid = pid, .start = start, .length = length, .path = path};
}

std::string PathAt(const History& history, int32_t pid, uint64_t address, uint64_t time_ns) {
  const Mapping* mapping = history.FindMapping(pid, address, time_ns);
  return mapping != nullptr ? mapping->path : "none";
}

std::vector<HistoryRecord> ShellThatRunsCat() {
  return {{0, TaskName{1, 1, "sh"}},         {0, MappingOf(1, 0x1000, 0x3000, "/bin/sh")},
          {10, TaskFork{2, 2, 1, 1}},        {15, MappingOf(1, 0x2000, 0x1000, "/lib/late.so")},
          {20, TaskName{2, 2, "cat", true}}, {30, MappingOf(2, 0x2000, 0x1000, "/bin/cat")}};
}

TEST(History, AChildHasItsParentsNameAndMappingsUntilItExecs) {
  const History history = HistoryOf(ShellThatRunsCat());
  EXPECT_FALSE(history.Comm(2, 9));
  EXPECT_EQ(history.Comm(2, 19), "sh");
  EXPECT_EQ(history.Comm(2, 20), "cat");
  EXPECT_EQ(PathAt(history, 2, 0x2000, 19), "/bin/sh");
  EXPECT_EQ(PathAt(history, 2, 0x2000, 25), "none");
  EXPECT_EQ(PathAt(history, 2, 0x2000, 30), "/bin/cat");
  EXPECT_EQ(PathAt(history, 1, 0x2000, 30), "/lib/late.so");
  EXPECT_EQ(PathAt(history, 1, 0x3000, 30), "/bin/sh");
  EXPECT_EQ(history.NextMappingChange(2, 20), 30U);
}

TEST(History, NamesAreUnknownFromAGapToTheNextCheckpoint) {
  History history = HistoryOf(ShellThatRunsCat());
  const std::vector<HistoryRecord> checkpoint = history.Restate(60);
  history.Add({40, Gap{}});
  for (const HistoryRecord& record : checkpoint) history.Add(record);
  EXPECT_EQ(history.Comm(2, 39), "cat");
  EXPECT_FALSE(history.Comm(2, 50));
  EXPECT_EQ(PathAt(history, 1, 0x2000, 50), "none");
  EXPECT_EQ(history.Comm(2, 60), "cat");
  EXPECT_EQ(PathAt(history, 1, 0x2000, 60), "/lib/late.so");
  EXPECT_EQ(PathAt(history, 1, 0x1000, 60), "/bin/sh");
}

TEST(History, CompactingForgetsDeadProcessesAndHiddenMappings) {
  History history = HistoryOf(ShellThatRunsCat());
  history.Add({40, TaskExit{2, 2}});
  history.Add({5'000'000'000, MappingOf(1, 0x1000, 0x3000, "/bin/new")});
  history.Compact();
  const std::vector<HistoryRecord> left = {
      {7, Checkpoint{}}, {7, TaskName{1, 1, "sh"}}, {7, MappingOf(1, 0x1000, 0x3000, "/bin/new")}};
  EXPECT_TRUE(history.Restate(7) == left);
}

TEST(History, AModuleThatReusesAnAddressIsToldApartByTime) {
  History history = HistoryOf({{0, ModuleLoad{"fat", 0x1000, 0x1000}},
                               {10, ModuleUnload{"fat"}},
                               {20, ModuleLoad{"loop", 0x1000, 0x800}}});
  for (const HistoryRecord& record : history.Restate(30)) history.Add(record);
  EXPECT_EQ(history.FindModule(0x1100, 9)->module.name, "fat");
  EXPECT_EQ(history.FindModule(0x1100, 15), nullptr);
  EXPECT_EQ(history.FindModule(0x1100, 35)->from_ns, 20U);
  EXPECT_EQ(history.modules().size(), 2U);
}

TEST(HistoryCodec, KeepsEveryKindOfRecordAndSkipsUnknownOnes) {
  const std::vector<HistoryRecord> records = {
      {5, TaskName{-1, 7, "\xff\x1b", true}},
      {4, TaskFork{1, 2, 3, 4}},
      {UINT64_MAX, TaskExit{1, 2}},
      {6, Mapping{1, UINT64_MAX, 2, 3, 5, "/p", "ab", 6, 7}},
      {7, ModuleLoad{"fat", 1, 2, "/fat.ko", "cd"}},
      {8, ModuleUnload{"fat"}},
      {9, Loss{3, 0}},
      {9, Loss{0xffffffff, std::nullopt}},
      {9, Checkpoint{}},
      {9, Gap{}}};
  std::string bytes = EncodeHistory(42, records);
  bytes += std::string("\x63\x00", 2);
  AppendSized(bytes, "of a later writer");
  const HistoryMember decoded = DecodeHistory(bytes);
  EXPECT_EQ(decoded.sequence, 42U);
  EXPECT_TRUE(decoded.records == records);
}

}  // namespace
}  // namespace kmem
