// Holds the lifetime engine against a plain, slow reading of the counting rules.
#include <gtest/gtest.h>

#include <map>
#include <random>

#include "kmem/analysis/lifetimes/replay.h"
#include "support/capture_builder.h"

namespace kmem {
namespace {

struct ModelEvent {
  bool page = false;
  bool allocates = false;
  uint64_t address = 0;
  uint64_t bytes = 0;
  uint32_t order = 0;
  int32_t tid = 0;  // 0 is outside the recording's scope.
  std::string site;
};

// Keys are "SITE hits", "SITE held" and so on, so that a difference names itself.
using ModelSums = std::map<std::string, uint64_t>;

std::vector<ModelEvent> RandomModelEvents(uint64_t seed) {
  std::mt19937_64 random(seed);
  const uint64_t addresses = seed % 4 == 0 ? 5000 : 20;
  std::vector<ModelEvent> events(seed % 8 == 0 ? 15000 : seed % 4 == 0 ? 6000 : 300);
  for (ModelEvent& event : events) {
    event.page = random() % 3 == 0;
    event.allocates = random() % 5 < 3;
    event.tid = static_cast<int32_t>(random() % 3);
    event.site = (event.page ? "page" : "slab") + std::to_string(random() % 4);
    event.order = static_cast<uint32_t>(random() % 8);
    event.address = event.page ? random() % (addresses * 16) : random() % addresses * 0x10;
    // Far apart, so that the page table has to reuse its memory.
    if (event.page && seed % 8 == 0) event.address = event.address / 32 * 1024 + random() % 4;
    event.bytes = event.page ? 4096 : 8 << (random() % 3 * 6);
  }
  return events;
}

// The second report of a large kmalloc, if the one at `first` has any.
std::optional<size_t> ModelRepeatOf(const std::vector<ModelEvent>& events, size_t first) {
  const ModelEvent& a = events[first];
  if (a.page || !a.allocates || a.bytes <= 8192 || a.address == 0) return std::nullopt;
  for (size_t i = first + 1; i < events.size(); ++i) {
    const ModelEvent& b = events[i];
    if (b.page || b.address != a.address || (b.allocates && b.bytes <= 8192)) continue;
    if (b.allocates && b.tid == a.tid && b.site != a.site) return i;
    break;
  }
  return std::nullopt;
}

ModelSums SumsOfModel(const std::vector<ModelEvent>& events) {
  ModelSums sums;
  std::map<std::pair<bool, uint64_t>, const ModelEvent*> owners;  // Of each object and frame.
  std::vector<bool> second_report(events.size());
  for (size_t i = 0; i < events.size(); ++i) {
    const ModelEvent& event = events[i];
    if (const auto repeat = second_report[i] ? std::nullopt : ModelRepeatOf(events, i)) {
      second_report[*repeat] = true;
      continue;
    }
    const bool own = event.tid != 0;
    if (!event.page && event.address <= 0x10) {
      if (own && event.allocates && event.address == 0) ++sums[event.site + " failures"];
      continue;
    }
    bool matched = false;
    for (uint64_t unit = 0; unit < (event.page ? 1U << event.order : 1U); ++unit) {
      const ModelEvent*& owner = owners[{event.page, event.address + unit}];
      matched = matched || owner != nullptr;
      if (owner != nullptr && owner->tid != 0) {
        sums[owner->site + (event.allocates ? " inferred" : " freed")] += owner->bytes;
      }
      owner = event.allocates ? &event : nullptr;
    }
    if (own && event.allocates) ++sums[event.site + " hits"];
    if (own && !event.allocates && !matched) ++sums["unmatched"];
  }
  for (const auto& [place, owner] : owners) {
    if (owner != nullptr && owner->tid != 0) sums[owner->site + " held"] += owner->bytes;
  }
  return sums;
}

Capture CaptureOfModel(const std::vector<ModelEvent>& events, size_t batch_events) {
  CaptureBuilder b;
  b.batch_events = batch_events;
  for (const ModelEvent& e : events) {
    e.tid == 0 ? b.AsOtherTask() : b.As(e.tid, "task");
    if (e.page) {
      e.allocates ? b.PageAlloc(e.site, e.address, e.order) : b.PageFree(e.address, e.order);
    } else {
      e.allocates ? b.Kmalloc(e.site, e.address, e.bytes, e.bytes) : b.Kfree(e.address);
    }
  }
  return b.Build();
}

struct SumsOfEngine : LifetimeObserver {
  explicit SumsOfEngine(const Catalog& names) : catalog(names) {}

  uint64_t& Sum(const Origin& origin, const char* what) {
    return sums[catalog.site(origin.site).Function().value_or("") + " " + what];
  }
  void OnAllocate(const Allocation& /*a*/, const Origin& origin) override { ++Sum(origin, "hits"); }
  void OnFailure(const Allocation& /*a*/, const Origin& origin) override {
    ++Sum(origin, "failures");
  }
  void OnUnmatchedFree(const Free& /*free*/) override { ++sums["unmatched"]; }
  void OnFree(const Allocation& /*a*/, const Origin& origin, const Free& free,
              Portion portion) override {
    Sum(origin, free.inferred() ? "inferred" : "freed") += portion.bytes;
  }
  void OnOutstanding(const Allocation& /*a*/, const Origin& origin, Portion portion) override {
    Sum(origin, "held") += portion.bytes;
    ++outstanding;
    bytes_outstanding += portion.bytes;
  }

  const Catalog& catalog;
  ModelSums sums;
  uint64_t outstanding = 0;
  uint64_t bytes_outstanding = 0;
};

TEST(EngineModel, AgreesOnRandomHistoriesAndItsTotalsAddUp) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    const std::vector<ModelEvent> events = RandomModelEvents(seed);
    Capture capture = CaptureOfModel(events, events.size() / 2 + seed);
    Replay replay(capture);
    SumsOfEngine engine(replay.catalog());
    const LifetimeTotals totals = replay.Run({&engine});
    ASSERT_EQ(engine.sums, SumsOfModel(events)) << "seed " << seed;
    EXPECT_EQ(totals.slab.outstanding + totals.page.outstanding, engine.outstanding);
    EXPECT_EQ(totals.slab.bytes_outstanding + totals.page.bytes_outstanding,
              engine.bytes_outstanding);
  }
}

}  // namespace
}  // namespace kmem
