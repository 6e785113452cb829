#include "kmem/writer/live/module_timeline.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

#include "kmem/format/history.h"

namespace kmem {
namespace {

using Records = std::vector<HistoryRecord>;

class ModuleTimelineTest : public testing::Test {
 protected:
  ModuleTimelineTest() { timeline_.Begin(10, {old_}); }

  const ModuleLoad old_{"old", 0x10000, 0x2000, "", "01"};
  const ModuleLoad heir_{"heir", 0x11000, 0x2000, "", "02"};
  const ModuleLoad apart_{"apart", 0x90000, 0x1000, "", "03"};
  ModuleTimeline timeline_;
};

TEST_F(ModuleTimelineTest, AnAnnouncedModuleIsReadyBeforeTheEventsReachItsLook) {
  timeline_.Announce(20, "heir");
  timeline_.AddLook(50, 50, {.departed = {"old"}, .arrived = {heir_}});
  EXPECT_EQ(timeline_.TakeUntil(30), (Records{{20, ModuleUnload{"old"}}, {20, heir_}}));
  EXPECT_EQ(timeline_.Loaded(), std::vector{heir_});
  EXPECT_EQ(timeline_.TakeUntil(60), Records{});
}

TEST_F(ModuleTimelineTest, AModuleIsKeptUntilTheEventsReachTheLookThatMissedIt) {
  timeline_.AddLook(50, 50, {.departed = {"old"}});
  EXPECT_EQ(timeline_.TakeUntil(30), Records{});
  EXPECT_EQ(timeline_.Loaded(), std::vector{old_});
  EXPECT_EQ(timeline_.TakeUntil(60), (Records{{50, ModuleUnload{"old"}}}));
}

TEST_F(ModuleTimelineTest, AnUnannouncedModuleGoesBackToTheLookBefore) {
  timeline_.AddLook(20, 20, {});
  timeline_.AddLook(50, 50, {.arrived = {apart_}});
  EXPECT_EQ(timeline_.TakeUntil(30), (Records{{20, apart_}}));
}

TEST_F(ModuleTimelineTest, APlaceThatChangesHandsUnannouncedIsNobodysBetweenTheLooks) {
  timeline_.AddLook(50, 50, {.departed = {"old"}, .arrived = {heir_}});
  EXPECT_EQ(timeline_.TakeUntil(45), (Records{{10, ModuleUnload{"old"}}}));
  EXPECT_EQ(timeline_.TakeUntil(60), (Records{{50, heir_}}));
}

TEST_F(ModuleTimelineTest, ANeighbourShrinksFirst) {
  const ModuleLoad shrunk{"old", 0x10000, 0x1000, "", "01"};
  timeline_.AddLook(50, 50, {.arrived = {heir_}, .shrunk = {shrunk}});
  EXPECT_EQ(timeline_.TakeUntil(60), (Records{{10, shrunk}, {10, heir_}}));
}

TEST_F(ModuleTimelineTest, ARebuildIsDatedByItsAnnouncementThoughALookMissedIt) {
  const ModuleLoad rebuilt{"old", 0x10000, 0x2000, "", "ff"};
  timeline_.AddLook(40, 40, {});
  timeline_.Announce(20, "old");
  timeline_.AddLook(50, 50, {.rebuilt = rebuilt});
  EXPECT_EQ(timeline_.TakeUntil(60), (Records{{20, ModuleUnload{"old"}}, {20, rebuilt}}));
}

TEST_F(ModuleTimelineTest, EachRebuildHasItsOwnAnnouncement) {
  const ModuleLoad rebuilt{"old", 0x10000, 0x2000, "", "ff"};
  timeline_.Announce(20, "old");
  timeline_.AddLook(21, 21, {});
  timeline_.Announce(30, "old");
  timeline_.AddLook(31, 31, {.rebuilt = rebuilt});
  timeline_.Announce(40, "old");
  timeline_.AddLook(41, 41, {.rebuilt = old_});
  const ModuleUnload gone{"old"};
  EXPECT_EQ(timeline_.TakeUntil(60), (Records{{30, gone}, {30, rebuilt}, {40, gone}, {40, old_}}));
}

TEST_F(ModuleTimelineTest, ALookThatSawSomethingElseDoesNotVouchForABuild) {
  const ModuleLoad rebuilt{"old", 0x10000, 0x2000, "", "ff"};
  timeline_.AddLook(40, 40, {.arrived = {apart_}});
  timeline_.Announce(20, "old");
  timeline_.AddLook(50, 50, {.rebuilt = rebuilt});
  EXPECT_EQ(timeline_.TakeUntil(60),
            (Records{{20, ModuleUnload{"old"}}, {40, apart_}, {40, rebuilt}}));
}

TEST_F(ModuleTimelineTest, ALoadDuringALookThatMissedItBelongsToTheNext) {
  timeline_.AddLook(20, 40, {.arrived = {apart_}});
  timeline_.Announce(30, "heir");
  timeline_.AddLook(50, 50, {.departed = {"old"}, .arrived = {heir_}});
  EXPECT_EQ(timeline_.TakeUntil(60),
            (Records{{10, apart_}, {30, ModuleUnload{"old"}}, {30, heir_}}));
}

TEST_F(ModuleTimelineTest, AModuleThatWasSeenEarlyIsOnlyTheLastOfItsName) {
  timeline_.AddLook(50, 50, {.arrived = {apart_}});
  EXPECT_EQ(timeline_.TakeUntil(15), (Records{{10, apart_}}));
  for (const uint64_t time_ns : {20U, 30U}) {
    timeline_.Announce(time_ns, "apart");
    timeline_.AddLook(60, 60, {});
  }
  EXPECT_EQ(timeline_.TakeUntil(70), (Records{{20, ModuleUnload{"apart"}}, {30, apart_}}));
}

TEST_F(ModuleTimelineTest, NoRecordGoesBehindACheckpoint) {
  EXPECT_EQ(timeline_.TakeUntil(30), Records{});
  timeline_.AddLook(50, 50, {.arrived = {apart_}});
  EXPECT_EQ(timeline_.TakeUntil(60), (Records{{30, apart_}}));
}

// Module `i` always lies in place `i % 2`. A place holds the number of its module, or -1.
using Places = std::array<int, 2>;

ModuleLoad NumberedModule(int number) {
  return {"m" + std::to_string(number), 0x10000 + 0x1000 * static_cast<uint64_t>(number % 2), 4096};
}

ModuleWatcher::Changes ChangesBetween(const Places& before, const Places& after) {
  ModuleWatcher::Changes changes;
  for (size_t place = 0; place < before.size(); ++place) {
    if (before[place] == after[place]) continue;
    if (before[place] >= 0) changes.departed.push_back(NumberedModule(before[place]).name);
    if (after[place] >= 0) changes.arrived.push_back(NumberedModule(after[place]));
  }
  return changes;
}

TEST(ModuleTimelineProperty, CodeThatRunsIsNeverGivenToAnotherModule) {
  for (const unsigned steps_per_look : {1U, 3U, 10U}) {
    std::mt19937 random(steps_per_look);
    ModuleTimeline timeline;
    History history;
    std::vector<Places> truth{{-1, -1}};  // By time.
    Places seen = truth.back();
    for (uint64_t time_ns = 1; time_ns <= 1000; ++time_ns) {
      Places now = truth.back();
      const auto number = static_cast<int>(random() % 6);
      int& place = now[static_cast<size_t>(number % 2)];
      place = place < 0 ? number : -1;
      if (place >= 0) timeline.Announce(time_ns, NumberedModule(number).name);
      truth.push_back(now);
      if (random() % steps_per_look != 0 && time_ns != 1000) continue;
      timeline.AddLook(time_ns, time_ns, ChangesBetween(std::exchange(seen, now), now));
      for (const HistoryRecord& record : timeline.TakeUntil(time_ns)) history.Add(record);
      for (const int running : now) {
        ASSERT_TRUE(running < 0 || history.FindModule(NumberedModule(running).address, time_ns));
      }
    }
    for (uint64_t time_ns = 0; time_ns < truth.size(); ++time_ns) {
      for (const int running : truth[time_ns]) {
        if (running < 0) continue;
        const ModuleLoad module = NumberedModule(running);
        const History::LoadedModule* found = history.FindModule(module.address, time_ns);
        ASSERT_TRUE(found == nullptr || found->module == module) << "at " << time_ns;
      }
    }
  }
}

}  // namespace
}  // namespace kmem
