// Holds the lifetime engine against a plain, slow reading of the counting rules.
#include <gtest/gtest.h>

#include <map>
#include <random>

#include "kmem/analysis/lifetimes/pair_sieve.h"
#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/format/chunk_events.h"
#include "support/capture_builder.h"

namespace kmem {
namespace {

constexpr uint64_t kModelPageArray = uint64_t{1} << 40;

struct ModelEvent {
  enum Probe { kNone, kBulk, kRcu, kMove };

  bool page = false;
  bool allocates = false;
  uint64_t address = 0;
  uint64_t bytes = 0;
  uint32_t order = 0;
  int32_t tid = 0;  // 0 is outside the recording's scope.
  std::string site;
  uint32_t cpu = 0;
  bool of_cache = false;  // kmem_cache_alloc or kmem_cache_free.
  Probe probe = kNone;
  Kind kind = Kind::kSlab;
  uint64_t new_pfn = 0;
};

// Keys are "SITE hits", "SITE held" and so on, so that a difference names itself.
using ModelSums = std::map<std::string, uint64_t>;

// Turns some events into those of the other kinds, and those that only probes see.
void MixInProbes(std::vector<ModelEvent>& events, std::mt19937_64& random) {
  for (size_t i = 0; i < events.size(); ++i) {
    ModelEvent& event = events[i];
    const uint64_t choice = random() % 12;
    if (choice == 0) {
      event.probe = event.page && !event.allocates ? ModelEvent::kNone : ModelEvent::kBulk;
      event.of_cache = !event.page && event.allocates;
      if (event.of_cache) event.bytes = 8;
    } else if (choice <= 2 && !event.allocates) {
      event.probe = event.page ? ModelEvent::kMove : ModelEvent::kRcu;
      event.of_cache = false;
      event.new_pfn = event.address + random() % 300 - std::min<uint64_t>(event.address, 150);
      // Usually the free of the old place follows soon.
      ModelEvent& later = events[std::min(i + 1 + random() % 3, events.size() - 1)];
      if (event.page && later.page) later.address = event.address;
    } else if (choice <= 4 && !event.page) {
      event.kind = choice == 3 ? Kind::kVmalloc : Kind::kPercpu;
      event.site = InfoOf(event.kind).key + event.site;
    }
  }
}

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
    // Where large kmallocs are rare, most objects are paired within their chunk.
    if (seed % 2 == 1 && !event.page && random() % 10 != 0) event.bytes = 8;
    // An address that stays on one CPU makes long chains for the sieve.
    event.cpu = static_cast<uint32_t>(random() % (seed % 5 < 2 ? 2 : 12) == 0);
    event.of_cache = event.bytes <= 8192 && random() % 2 == 0;
    if (event.page) event.kind = Kind::kPage;
  }
  if (seed % 3 != 0) MixInProbes(events, random);
  return events;
}

// The second report of a large kmalloc, if the one at `first` has any.
std::optional<size_t> ModelRepeatOf(const std::vector<ModelEvent>& events, size_t first) {
  const ModelEvent& a = events[first];
  if (a.kind != Kind::kSlab || !a.allocates || a.bytes <= 8192 || a.address == 0)
    return std::nullopt;
  for (size_t i = first + 1; i < events.size(); ++i) {
    const ModelEvent& b = events[i];
    if (b.kind != a.kind || b.address != a.address || (b.allocates && b.bytes <= 8192)) continue;
    if (!b.allocates && b.of_cache) continue;
    if (b.allocates && b.tid == a.tid && b.site != a.site) return i;
    break;
  }
  return std::nullopt;
}

class PlainModel {
 public:
  void Apply(const ModelEvent& event) {
    const bool own = event.tid != 0;
    if (event.probe == ModelEvent::kRcu) return GiveUp(event);
    if (event.probe == ModelEvent::kMove) {
      if (event.address == event.new_pfn) return;
      moves_[event.address] = event.new_pfn;
      return Move(event, event.new_pfn, 0, 1);
    }
    if (!event.page && event.address <= 0x10) {
      if (own && event.allocates && event.address == 0) ++sums_[event.site + " failures"];
      return;
    }
    const uint64_t units = event.page ? 1U << event.order : 1U;
    if (event.page) {
      const auto move = moves_.extract(event.address);
      if (move && !event.allocates) return Move(event, move.mapped(), 1, units);
    }
    bool matched = false;
    for (uint64_t unit = 0; unit < units; ++unit) {
      const ModelEvent*& owner = owners_[{event.kind, event.address + unit}];
      matched = matched || owner != nullptr;
      End(owner, event);
      if (event.allocates) owner = &event;
    }
    if (own && event.allocates) ++sums_[event.site + " hits"];
    if (own && !event.allocates && !matched) ++sums_["unmatched"];
  }

  ModelSums Finish() {
    for (const auto& [place, owner] : owners_) {
      if (owner != nullptr && owner->tid != 0) sums_[owner->site + " held"] += owner->bytes;
    }
    return sums_;
  }

 private:
  void End(const ModelEvent*& place, const ModelEvent& by) {
    const ModelEvent* owner = std::exchange(place, nullptr);
    if (owner == nullptr || owner->tid == 0) return;
    sums_[owner->site + (by.allocates ? " inferred" : " freed")] += owner->bytes;
    if (owner->kind == Kind::kSlab && !by.allocates && owner->cpu != by.cpu) {
      ++sums_[owner->site + " pingpong"];
    }
  }

  void GiveUp(const ModelEvent& event) {
    for (const Kind kind : {Kind::kSlab, Kind::kVmalloc}) {
      const ModelEvent*& owner = owners_[{kind, event.address}];
      if (owner == nullptr) continue;
      End(owner, event);
      owner = &nobody_;
    }
  }

  void Move(const ModelEvent& event, uint64_t new_pfn, uint64_t first, uint64_t end) {
    for (uint64_t i = first; i < end; ++i) End(owners_[{Kind::kPage, new_pfn + i}], event);
    std::vector<const ModelEvent*> moved(end);
    for (uint64_t i = first; i < end; ++i) {
      moved[i] = std::exchange(owners_[{Kind::kPage, event.address + i}], nullptr);
    }
    for (uint64_t i = first; i < end; ++i) owners_[{Kind::kPage, new_pfn + i}] = moved[i];
  }

  ModelSums sums_;
  std::map<std::pair<Kind, uint64_t>, const ModelEvent*> owners_;  // Of each object and frame.
  std::map<uint64_t, uint64_t> moves_;
  ModelEvent nobody_;
};

ModelSums SumsOfModel(const std::vector<ModelEvent>& events) {
  PlainModel model;
  std::vector<bool> second_report(events.size());
  for (size_t i = 0; i < events.size(); ++i) {
    if (const auto repeat = second_report[i] ? std::nullopt : ModelRepeatOf(events, i)) {
      second_report[*repeat] = true;
    } else {
      model.Apply(events[i]);
    }
  }
  return model.Finish();
}

void DefineModelEvents(CaptureBuilder& b) {
  for (const auto& [name, fields] : std::map<std::string, std::vector<std::string>>{
           {"kmem_probe:vmalloc", {"ptr", "call_site", "bytes_req", "bytes_alloc"}},
           {"kmem_probe:slab_alloc_bulk", {"ptr", "call_site", "bytes_req", "bytes_alloc"}},
           {"percpu:percpu_alloc_percpu", {"ptr", "call_site", "size", "bytes_alloc"}},
           {"kmem_probe:vfree", {"ptr"}},
           {"kmem_probe:slab_free_bulk", {"ptr"}},
           {"kmem_probe:kfree_rcu", {"ptr"}},
           {"percpu:percpu_free_percpu", {"ptr"}},
           {"kmem_probe:page_alloc_bulk", {"page", "order"}},
           {"kmem_probe:page_move", {"page", "new_page"}}}) {
    Schema schema{.name = name};
    for (const std::string& field : fields) schema.fields.push_back({field});
    b.Define(schema);
  }
  b.page_layout = PageLayout{.struct_page_size = 64, .ranges = {{0, 1 << 30, kModelPageArray}}};
}

// False if it is one of kmem's own.
bool EmitBeyondKmem(const ModelEvent& e, CaptureBuilder& b) {
  const auto page = [](uint64_t pfn) { return kModelPageArray + 64 * pfn; };
  const auto object = [&](const char* allocates, const char* frees) {
    e.allocates ? b.Emit(allocates, {e.address, b.Address(e.site), e.bytes, e.bytes})
                : b.Emit(frees, {e.address});
  };
  if (e.kind == Kind::kVmalloc) {
    object("kmem_probe:vmalloc", "kmem_probe:vfree");
  } else if (e.kind == Kind::kPercpu) {
    object("percpu:percpu_alloc_percpu", "percpu:percpu_free_percpu");
  } else if (e.probe == ModelEvent::kRcu) {
    b.Emit("kmem_probe:kfree_rcu", {e.address});
  } else if (e.probe == ModelEvent::kMove) {
    b.Emit("kmem_probe:page_move", {page(e.address), page(e.new_pfn)});
  } else if (e.probe == ModelEvent::kBulk && e.page) {
    b.WithStack({"__alloc_pages_bulk+0x4", e.site + "+0x10"});
    b.Emit("kmem_probe:page_alloc_bulk", {page(e.address), e.order});
  } else if (e.probe == ModelEvent::kBulk) {
    object("kmem_probe:slab_alloc_bulk", "kmem_probe:slab_free_bulk");
  } else {
    return false;
  }
  return true;
}

Capture CaptureOfModel(const std::vector<ModelEvent>& events, size_t batch_events) {
  CaptureBuilder b;
  b.batch_events = batch_events;
  DefineModelEvents(b);
  for (const ModelEvent& e : events) {
    e.tid == 0 ? b.AsOtherTask() : b.As(e.tid, "task");
    b.OnCpu(e.cpu);
    if (EmitBeyondKmem(e, b)) continue;
    if (e.page) {
      e.allocates ? b.PageAlloc(e.site, e.address, e.order) : b.PageFree(e.address, e.order);
    } else if (e.of_cache) {
      e.allocates ? b.CacheAlloc(e.site, e.address, e.bytes, e.bytes) : b.CacheFree(e.address, "c");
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
  void OnFree(const Allocation& allocation, const Origin& origin, const Free& free,
              Portion portion) override {
    Sum(origin, free.inferred ? "inferred" : "freed") += portion.bytes;
    if (origin.kind == Kind::kSlab && !free.inferred && allocation.cpu != free.cpu) {
      ++Sum(origin, "pingpong");
    }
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
    EXPECT_EQ(totals.Sum(&KindTotals::outstanding), engine.outstanding);
    EXPECT_EQ(totals.Sum(&KindTotals::bytes_outstanding), engine.bytes_outstanding);
  }
}

// With no observer, the decoding threads pair what they can. The ledger is all that is left.
ModelSums SlabSumsOfLedger(const LifetimeTotals& totals, const Catalog& catalog) {
  ModelSums sums = {{"unmatched", totals.Sum(&KindTotals::unmatched_frees)}};
  for (const EntryId id : totals.ledger.ids()) {
    const Origin& origin = totals.ledger.origin(id);
    const Amounts amounts = totals.ledger.amounts(id);
    const std::string site = catalog.site(origin.site).Function().value_or("");
    sums[site + " hits"] += amounts.allocations;
    sums[site + " held"] += amounts.bytes_outstanding;
    if (origin.kind != Kind::kSlab) continue;
    sums[site + " freed"] += amounts.frees * origin.bytes_allocated;
    sums[site + " inferred"] += amounts.inferred_frees * origin.bytes_allocated;
    sums[site + " pingpong"] += amounts.pingpong;
  }
  return sums;
}

TEST(EngineModel, AgreesWhenAnyNumberOfThreadsPairObjects) {
  for (uint64_t seed = 1; seed < 80; ++seed) {
    if (seed % 8 == 0) continue;
    const std::vector<ModelEvent> events = RandomModelEvents(seed);
    ModelSums model = SumsOfModel(events);
    uint64_t free_events = 0;
    uint64_t null_frees = 0;
    for (const ModelEvent& event : events) {
      if (event.kind != Kind::kSlab || event.allocates || event.tid == 0) continue;
      if (event.probe == ModelEvent::kRcu) continue;
      ++(event.address <= 0x10 ? null_frees : free_events);
    }
    Capture capture = CaptureOfModel(events, events.size() / 2 + seed);
    for (const unsigned threads : {1, 2, 5}) {
      capture.set_threads(threads);
      Replay replay(capture);
      const LifetimeTotals totals = replay.Run({});
      const ModelSums sums = SlabSumsOfLedger(totals, replay.catalog());
      ASSERT_GT(sums.size(), 20U);
      for (const auto& [what, sum] : sums) ASSERT_EQ(sum, model[what]) << what << ", seed " << seed;
      ASSERT_EQ(totals[Kind::kSlab].free_events, free_events);
      ASSERT_EQ(totals[Kind::kSlab].null_frees, null_frees);
    }
  }
}

TEST(EngineModel, TheSieveLeavesOnlyTheEndsOfAnAddressThatIsUsedOverAndOver) {
  CaptureBuilder b;
  for (int i = 0; i < 100; ++i) b.Kmalloc("a", 0x100, 8, 8).Kfree(0x100);
  Capture capture = b.Kmalloc("a", 0x100, 8, 8).Build();
  const PairSieve::Rules rules{.largest_kmalloc_class = 8192};
  size_t kept = 0;
  capture.ForEachSievedBatch(
      [&] { return std::make_unique<PairSieve>(capture.schemas(), rules); },
      [&](const Batch& batch, const Batch*, const SieveFindings*) { kept += batch.events.size(); },
      {});
  EXPECT_EQ(kept, 3U);
}

// Our writer spells an address out again once another CPU has used it. The format does not ask
// that.
TEST(EngineModel, TheSieveLeavesWholeAChunkInWhichTwoCpusTakeTurnsAtAnAddress) {
  CaptureBuilder b;
  for (int i = 0; i < 3; ++i) b.OnCpu(0).CacheAlloc("a", 0x1230, 8, 8).CacheFree(0x1230, "c");
  b.CacheAlloc("a", 0x1230, 8, 8).OnCpu(1).Kfree(0x1570).OnCpu(0).CacheFree(0x1230, "c");
  Capture capture = b.Build();
  std::string chunk;
  ChunkExtent extent;
  capture.ForEachBatch([&](const Batch& batch, const Batch*) {
    for (const std::string& piece : EncodeChunk(batch, capture.schemas())) chunk += piece;
    extent = {batch.events.size(), batch.events.front().time_ns, batch.events.back().time_ns};
  });
  const auto count_kept = [&] {
    const PairSieve::Rules rules{.largest_kmalloc_class = 8192};
    PairSieve sieve(capture.schemas(), rules);
    ChunkEvents events;
    Batch batch;
    DecodeChunk(chunk, capture.schemas(), extent, events, &sieve, batch);
    return batch.events.size();
  };
  EXPECT_EQ(count_kept(), 1U);

  std::string apart;
  std::string same;
  AppendVarint(apart, ZigZag(0x1570));
  AppendVarint(same, ZigZag(0x1230));
  chunk.replace(chunk.rfind(apart), apart.size(), same);
  EXPECT_EQ(count_kept(), 9U);
}

}  // namespace
}  // namespace kmem
