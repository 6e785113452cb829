#include <gtest/gtest.h>

#include <random>

#include "kmem/format/compression.h"
#include "kmem/format/history_codec.h"
#include "kmem/format/limits.h"
#include "support/capture_builder.h"

namespace kmem {
namespace {

constexpr int32_t kRandomPids = 12;
constexpr uint64_t kRandomRecords = 30'000;  // Enough for several members, and a checkpoint.

// Some are late. The middle third has only mappings, so that whole members are passed over.
HistoryRecord RandomHistoryRecord(std::mt19937& dice, uint64_t index) {
  const auto pid = [&] { return static_cast<int32_t>(dice() % kRandomPids); };
  const uint64_t time_ns = 100 + 10 * index - dice() % 100;
  const uint64_t address = 0x1000 * (1 + uint64_t{dice()} % 8);
  const std::string name = "n" + std::to_string(dice() % 5);
  const int32_t task = pid();
  switch (index / (kRandomRecords / 3) == 1 ? 0 : dice() % 5) {
    case 0:
      return {time_ns, Mapping{task, address, 0x1800, index, 5, "/" + name}};
    case 1:
      return {time_ns, TaskName{task, task, name, dice() % 2 == 0}};
    case 2:
      return {time_ns, TaskFork{task, task, 1, pid()}};
    case 3:
      return {time_ns, index % 50 == 0 ? decltype(HistoryRecord::what)(Loss{0, index})
                                       : TaskExit{task, task}};
    default:
      return {time_ns, ModuleLoad{name, address, 0x1000}};
  }
}

History HistoryOfEveryRecord(Capture& capture) {
  History history;
  capture.ForEachMember([&](std::string_view name, std::string_view stored) {
    if (name.find("history") == name.npos) return;
    std::string content;
    Decompressor().Decompress(stored, limits::kMemberBytes, content);
    for (const HistoryRecord& record : DecodeHistory(content).records) history.Add(record);
  });
  return history;
}

template <typename T>
std::optional<T> PointedValue(const T* pointer) {
  return pointer != nullptr ? std::optional(*pointer) : std::nullopt;
}

TEST(DeferredHistory, AnswersAsOneThatWasGivenEveryRecord) {
  std::mt19937 dice(1);
  CaptureBuilder b;
  for (uint64_t i = 0; i < kRandomRecords; ++i) b.Record(RandomHistoryRecord(dice, i));
  Capture capture = b.Build();
  const History whole = HistoryOfEveryRecord(capture);
  const History& deferred = capture.history();

  ASSERT_FALSE(whole.losses().empty());
  ASSERT_EQ(deferred.losses().size(), whole.losses().size());
  for (size_t i = 0; i < whole.losses().size(); ++i) {
    EXPECT_EQ(deferred.losses()[i].time_ns, whole.losses()[i].time_ns);
  }
  for (int i = 0; i < 3000; ++i) {
    const uint64_t at_ns = dice() % (11 * kRandomRecords);
    const auto pid = static_cast<int32_t>(dice() % kRandomPids);
    const uint64_t address = dice() % 0xa000;
    ASSERT_EQ(deferred.NextModuleChange(at_ns), whole.NextModuleChange(at_ns));
    ASSERT_EQ(deferred.Comm(pid, at_ns), whole.Comm(pid, at_ns));
    ASSERT_EQ(deferred.NextCommChange(pid, at_ns), whole.NextCommChange(pid, at_ns));
    ASSERT_EQ(deferred.NextMappingChange(pid, at_ns), whole.NextMappingChange(pid, at_ns));
    ASSERT_TRUE(PointedValue(deferred.FindMapping(pid, address, at_ns)) ==
                PointedValue(whole.FindMapping(pid, address, at_ns)));
  }
  EXPECT_TRUE(deferred.Restate(0) == whole.Restate(0));
}

}  // namespace
}  // namespace kmem
