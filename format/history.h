#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "kmem/format/history_record.h"

namespace kmem {

// How much of a history a question needs. Each includes those before it.
enum class HistoryDetail : uint8_t { kModulesAndLosses, kTasks, kMappings };
HistoryDetail DetailOf(const HistoryRecord& record);

// Answers "what was this called, and what was mapped there, at that time?" from history records.
// Views and pointers that it returns stay valid until Compact, or, with a source, until Add.
class History {
 public:
  struct LoadedModule {
    ModuleLoad module;
    uint64_t from_ns = 0;
    uint64_t until_ns = UINT64_MAX;
  };
  struct TimedLoss {
    uint64_t time_ns = 0;
    Loss loss;
  };

  // Gives `add`, in order, at least the records of that detail, each at the time it takes effect.
  using Source =
      std::function<void(HistoryDetail, const std::function<void(const HistoryRecord&)>& add)>;

  History();
  // Takes modules and losses now, and tasks or mappings when the first question needs them. Such a
  // question throws what `source` throws.
  explicit History(Source source);
  History(History&&) noexcept;
  History& operator=(History&&) noexcept;
  ~History();

  // Records come in time order. One that is late takes effect at the latest time seen.
  void Add(const HistoryRecord& record);

  std::optional<std::string_view> Comm(int32_t tid, uint64_t time_ns) const;
  // The first time after `time_ns` at which Comm may answer otherwise, or UINT64_MAX.
  uint64_t NextCommChange(int32_t tid, uint64_t time_ns) const;

  // The path of the process's memory cgroup, and likewise when that may change.
  std::optional<std::string_view> Cgroup(int32_t pid, uint64_t time_ns) const;
  uint64_t NextCgroupChange(int32_t pid, uint64_t time_ns) const;

  const Mapping* FindMapping(int32_t pid, uint64_t address, uint64_t time_ns) const;
  // Every mapping that the process had been given by then, newest first. Newer ones hide older.
  std::vector<const Mapping*> Mappings(int32_t pid, uint64_t time_ns) const;
  // Equal numbers mean equal answers from FindMapping, so it serves as a cache key.
  uint64_t MappingVersion(int32_t pid, uint64_t time_ns) const;
  // The first time after `time_ns` at which MappingVersion may change, or UINT64_MAX.
  uint64_t NextMappingChange(int32_t pid, uint64_t time_ns) const;

  const LoadedModule* FindModule(uint64_t address, uint64_t time_ns) const;
  std::vector<const LoadedModule*> modules() const;
  // The first time after `time_ns` at which FindModule may answer otherwise, or UINT64_MAX.
  uint64_t NextModuleChange(uint64_t time_ns) const;

  const std::vector<TimedLoss>& losses() const;

  // A Checkpoint and the records that restate what holds now, all at `time_ns`.
  std::vector<HistoryRecord> Restate(uint64_t time_ns) const;
  // Forgets all but what holds now, so that a long recording takes no more memory.
  void Compact();
  size_t records_since_compaction() const;

 private:
  struct State;
  struct Deferred;

  const State& With(HistoryDetail detail) const;
  void ReadTheRest();

  std::unique_ptr<State> state_;
  std::unique_ptr<Deferred> deferred_;  // Null if state_ has everything.
};

}  // namespace kmem
