#include <algorithm>

#include "kmem/analysis/views/suspect_finder.h"
#include "kmem/cli/export/capture_id.h"
#include "kmem/cli/export/sql_export.h"
#include "kmem/cli/export/task_tracker.h"

namespace kmem {
namespace {

// What a capture can say of its allocations.
struct SqlKnowledge {
  KindSet recorded;
  bool made_up = false;  // It has no true times or addresses.
  bool page_size = false;
};

// An allocation, or a piece of one, at its end or at that of the capture.
struct SqlLifetime {
  const SqlKnowledge& known;
  const Allocation& allocation;
  const Origin& origin;
  const Free* free;  // Null if it is outstanding.
  Portion portion;
  TaskId task = TaskId::kUnknown;

  std::optional<uint64_t> Bytes(uint64_t bytes) const {
    return NullUnless(InfoOf(origin.kind).in_page_frames
                          ? known.page_size
                          : !known.made_up || origin.bytes_allocated != 0,
                      bytes);
  }
  std::optional<uint64_t> TimeNs() const { return NullUnless(!known.made_up, allocation.time_ns); }
  std::optional<int64_t> Address() const {
    return NullUnless(!known.made_up, SqlAddress(allocation.address));
  }
  // However wrong the time, a null here would say that it is outstanding.
  std::optional<uint64_t> FreedNs() const {
    if (free == nullptr) return std::nullopt;
    return std::min<uint64_t>(free->time_ns, INT64_MAX);
  }
  // An inferred free has the CPU and the call site of the next allocation, which are not its own.
  Free SeenFree() const {
    return free != nullptr && !free->inferred ? *free : Free{.cpu = kUnknownCpu};
  }
  std::optional<const char*> Backs() const {
    if (!origin.backs || !known.recorded.Has(*origin.backs)) return std::nullopt;
    return InfoOf(*origin.backs).key;
  }
};

std::optional<uint32_t> SqlCpu(uint32_t cpu) { return NullUnless(cpu != kUnknownCpu, cpu); }

std::vector<SqlColumn<SqlLifetime>> AllocationColumns() {
  using R = const SqlLifetime&;
  return {
      {"kind", [](R r) { return InfoOf(r.origin.kind).key; }},
      {"bytes_requested", [](R r) { return r.Bytes(r.origin.bytes_requested); }},
      {"bytes_allocated", [](R r) { return r.Bytes(r.origin.bytes_allocated); }},
      {"bytes_outstanding", [](R r) { return r.Bytes(r.free == nullptr ? r.portion.bytes : 0); }},
      {"time_ns", [](R r) { return r.TimeNs(); }},
      {"freed_ns", [](R r) { return r.FreedNs(); }},
      {"free_inferred", [](R r) { return r.free != nullptr && r.free->inferred; }},
      {"backs", [](R r) { return r.Backs(); }},
      {"address", [](R r) { return r.Address(); }},
      {"origin_id", [](R r) { return IndexOf(r.allocation.entry); }},
      {"task_id", [](R r) { return SqlId(r.task); }},
      {"cpu", [](R r) { return SqlCpu(r.allocation.cpu); }},
      {"freed_cpu", [](R r) { return SqlCpu(r.SeenFree().cpu); }},
      {"freed_frame_id", [](R r) { return SqlId(r.SeenFree().site); }},
      {"weight", [](R r) { return r.origin.weight(); }},
  };
}

std::vector<SqlColumn<SqlLifetime>> PieceColumns() {
  using R = const SqlLifetime&;
  return {
      {"origin_id", [](R r) { return IndexOf(r.allocation.entry); }},
      {"address", [](R r) { return r.Address(); }},
      {"time_ns", [](R r) { return r.TimeNs(); }},
      {"freed_ns", [](R r) { return r.FreedNs(); }},
      {"free_inferred", [](R r) { return r.free->inferred; }},
      {"pages", [](R r) { return r.portion.pages; }},
      {"bytes", [](R r) { return r.Bytes(r.portion.bytes); }},
  };
}

// A row is written when its allocation ends, so none is held or changed later.
class SqlLifetimeWriter : public LifetimeObserver {
 public:
  SqlLifetimeWriter(Replay& replay, SqlOutput& output)
      : catalog_(replay.catalog()),
        known_{RecordedKinds(replay), HasMadeUpEvents(replay.capture()),
               replay.target().page_size.has_value()},
        allocations_(output, "allocations", 0, AllocationColumns()),
        pieces_(output, "pieces", 0, PieceColumns()) {}

  void OnEvent(const Batch& batch, const Event& event) override {
    running_ = batch.tasks[event.task];
  }

  void OnAllocate(const Allocation& allocation, const Origin& /*origin*/) override {
    tasks_.Begin(allocation, catalog_.TaskAt(running_, allocation.time_ns));
  }

  void OnFree(const Allocation& allocation, const Origin& origin, const Free& free,
              Portion portion) override {
    if (portion.pages != 0 && portion.pages != uint64_t{1} << origin.order) {
      pieces_.Add({known_, allocation, origin, &free, portion});
    }
    if (portion.last) {
      allocations_.Add({known_, allocation, origin, &free, portion, tasks_.End(allocation)});
    }
  }

  void OnOutstanding(const Allocation& allocation, const Origin& origin, Portion portion) override {
    allocations_.Add({known_, allocation, origin, nullptr, portion, tasks_.End(allocation)});
  }

 private:
  Catalog& catalog_;
  SqlKnowledge known_;
  SqlTable<SqlLifetime> allocations_;
  SqlTable<SqlLifetime> pieces_;
  Task running_;  // Of the event that the engine is applying.
  TaskTracker tasks_;
};

}  // namespace

LifetimeTotals WriteSqlAllocations(Replay& replay, SqlOutput& output) {
  SqlLifetimeWriter writer(replay, output);
  return replay.Run({&writer}, {.details = {.stack = true, .cache = true, .owner = true},
                                .every_event = true,
                                .carried = true});
}

}  // namespace kmem
