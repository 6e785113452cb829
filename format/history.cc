#include "kmem/format/history.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "kmem/format/mapping_store.h"

namespace kmem {
namespace {

// A dying task still frees memory after its exit record, so its name outlives it by this much.
constexpr uint64_t kNameLingerNs = 1'000'000'000;

// How many of `entries`, which are in time order, had taken effect at `time_ns`.
template <typename Entries>
size_t CountUpTo(const Entries& entries, uint64_t time_ns) {
  return std::partition_point(entries.begin(), entries.end(),
                              [&](const auto& entry) { return entry.time_ns <= time_ns; }) -
         entries.begin();
}

template <typename Entries>
uint64_t NextChangeAfter(const Entries& entries, uint64_t time_ns) {
  const size_t count = CountUpTo(entries, time_ns);
  return count == entries.size() ? UINT64_MAX : entries[count].time_ns;
}

uint64_t FirstAfter(const std::vector<uint64_t>& times, uint64_t time_ns) {
  const auto next = std::upper_bound(times.begin(), times.end(), time_ns);
  return next == times.end() ? UINT64_MAX : *next;
}

// An epoch is the stretch between two checkpoints or gaps; nothing holds beyond its own.
struct NameChange {
  uint64_t time_ns = 0;
  size_t epoch = 0;
  const std::string* comm = nullptr;
};

struct ThreadHistory {
  int32_t pid = 0;
  std::optional<uint64_t> exit_ns;
  std::vector<NameChange> names;
};

// The mappings of one process from a fork or exec on.
struct AddressSpace {
  struct Change {
    uint64_t time_ns = 0;
    size_t mapping = 0;
  };
  // A space as it was after its first `count` changes.
  struct Moment {
    const AddressSpace* space = nullptr;
    size_t count = 0;
  };

  Moment inherited;
  std::vector<Change> changes;
};

struct SpaceChange {
  uint64_t time_ns = 0;
  size_t epoch = 0;
  AddressSpace* space = nullptr;
};

// Adds [start, end) to a set of disjoint ranges, and tells whether any of it was new.
bool CoverRange(std::map<uint64_t, uint64_t>& end_by_start, uint64_t start, uint64_t end) {
  auto at = end_by_start.upper_bound(start);
  if (at != end_by_start.begin() && std::prev(at)->second >= start) {
    if ((--at)->second >= end) return false;
    start = at->first;
  }
  for (; at != end_by_start.end() && at->first <= end; at = end_by_start.erase(at)) {
    end = std::max(end, at->second);
  }
  end_by_start.emplace(start, end);
  return true;
}

}  // namespace

struct History::State {
  uint64_t now_ns = 0;
  size_t records = 0;
  std::vector<uint64_t> epoch_starts;
  std::set<std::string> comms;
  std::map<int32_t, ThreadHistory> threads;
  std::map<int32_t, std::vector<NameChange>> cgroups;  // By process. The paths are in `comms`.
  MappingStore mappings;
  std::deque<AddressSpace> spaces;
  std::map<int32_t, std::vector<SpaceChange>> processes;
  std::deque<LoadedModule> modules;
  std::map<uint64_t, LoadedModule*> loaded;  // By address, as is the next.
  std::map<uint64_t, LoadedModule*> loaded_before_epoch;
  std::map<std::string, uint64_t> loaded_addresses;  // By name.
  std::vector<uint64_t> module_changes;
  std::vector<TimedLoss> losses;

  size_t epoch() const { return epoch_starts.size(); }

  template <typename Change>
  const Change* InEffect(const std::vector<Change>& changes, uint64_t time_ns) const {
    const size_t count = CountUpTo(changes, time_ns);
    if (count == 0) return nullptr;
    const Change& change = changes[count - 1];
    return change.epoch == epoch() || epoch_starts[change.epoch] > time_ns ? &change : nullptr;
  }

  const std::string* CommAt(int32_t tid, uint64_t time_ns) const {
    const auto thread = threads.find(tid);
    const NameChange* name =
        thread == threads.end() ? nullptr : InEffect(thread->second.names, time_ns);
    return name != nullptr ? name->comm : nullptr;
  }

  const std::string* CgroupAt(int32_t pid, uint64_t time_ns) const {
    const auto process = cgroups.find(pid);
    const NameChange* path =
        process == cgroups.end() ? nullptr : InEffect(process->second, time_ns);
    return path != nullptr ? path->comm : nullptr;
  }

  void SetCgroup(int32_t pid, const std::string* path) {
    if (path != CgroupAt(pid, now_ns)) cgroups[pid].push_back({now_ns, epoch(), path});
  }

  AddressSpace* SpaceAt(int32_t pid, uint64_t time_ns) const {
    const auto process = processes.find(pid);
    const SpaceChange* change =
        process == processes.end() ? nullptr : InEffect(process->second, time_ns);
    return change != nullptr ? change->space : nullptr;
  }

  // Its count is 0 only if its space is null.
  AddressSpace::Moment MomentAt(int32_t pid, uint64_t time_ns) const {
    const AddressSpace* space = SpaceAt(pid, time_ns);
    if (space == nullptr) return {};
    const size_t count = CountUpTo(space->changes, time_ns);
    return count == 0 ? space->inherited : AddressSpace::Moment{space, count};
  }

  // Shows `accept` the numbers of mappings, newest first, until it returns true.
  template <typename Accept>
  std::optional<size_t> Search(int32_t pid, uint64_t time_ns, Accept accept) const {
    for (auto at = MomentAt(pid, time_ns); at.space != nullptr; at = at.space->inherited) {
      for (size_t i = at.count; i-- > 0;) {
        if (accept(at.space->changes[i].mapping)) return at.space->changes[i].mapping;
      }
    }
    return std::nullopt;
  }

  AddressSpace* StartSpace(int32_t pid, AddressSpace::Moment inherited = {}) {
    AddressSpace* space = &spaces.emplace_back(AddressSpace{.inherited = inherited});
    processes[pid].push_back({now_ns, epoch(), space});
    return space;
  }

  // A recording without stacks has no mappings, and then a process needs no entry.
  void ReplaceSpace(int32_t pid, AddressSpace::Moment inherited) {
    if (inherited.space != nullptr || processes.contains(pid)) StartSpace(pid, inherited);
  }

  void SetName(int32_t pid, int32_t tid, const std::string* comm) {
    ThreadHistory& thread = threads[tid];
    thread.pid = pid;
    thread.exit_ns.reset();
    thread.names.push_back({now_ns, epoch(), comm});
  }

  auto Unload(std::map<uint64_t, LoadedModule*>::iterator module) {
    module->second->until_ns = now_ns;
    module_changes.push_back(now_ns);
    loaded_addresses.erase(module->second->module.name);
    return loaded.erase(module);
  }

  void Add(const HistoryRecord& record) {
    now_ns = std::max(now_ns, record.time_ns);
    ++records;
    std::visit([this](const auto& what) { this->Apply(what); }, record.what);
  }

  void Apply(const TaskName& name) {
    SetName(name.pid, name.tid, &*comms.insert(name.comm).first);
    if (name.exec) ReplaceSpace(name.pid, {});
    if (!name.cgroup.empty()) SetCgroup(name.pid, &*comms.insert(name.cgroup).first);
  }

  void Apply(const TaskFork& fork) {
    SetName(fork.pid, fork.tid, CommAt(fork.parent_tid, now_ns));
    if (fork.pid != fork.tid) return;
    ReplaceSpace(fork.pid, MomentAt(fork.parent_pid, now_ns));
    SetCgroup(fork.pid, CgroupAt(fork.parent_pid, now_ns));
  }

  void Apply(const TaskExit& exit) {
    if (!threads.contains(exit.tid)) SetName(exit.pid, exit.tid, nullptr);
    threads[exit.tid].exit_ns = now_ns;
  }

  void Apply(const Mapping& mapping) {
    AddressSpace* space = SpaceAt(mapping.pid, now_ns);
    if (space == nullptr) space = StartSpace(mapping.pid);
    space->changes.push_back({now_ns, mappings.size()});
    mappings.Add(mapping);
  }

  void Apply(const ModuleLoad& load) {
    auto at = loaded.upper_bound(load.address);
    if (at != loaded.begin()) {
      const ModuleLoad& below = std::prev(at)->second->module;
      if (below == load) return;
      if (below.address == load.address || load.address - below.address < below.size) {
        Unload(std::prev(at));
      }
    }
    while (at != loaded.end() && at->first - load.address < load.size) at = Unload(at);
    Apply(ModuleUnload{load.name});
    loaded_addresses[load.name] = load.address;

    // A checkpoint restates a module without making it a new one.
    const auto before = loaded_before_epoch.find(load.address);
    if (before != loaded_before_epoch.end() && before->second->module == load &&
        before->second->until_ns == now_ns) {
      before->second->until_ns = UINT64_MAX;
      loaded.insert(*before);
    } else {
      loaded[load.address] = &modules.emplace_back(LoadedModule{load, now_ns});
      module_changes.push_back(now_ns);
    }
  }

  void Apply(const ModuleUnload& unload) {
    const auto found = loaded_addresses.find(unload.name);
    if (found != loaded_addresses.end()) Unload(loaded.find(found->second));
  }

  void Apply(const Loss& loss) { losses.push_back({now_ns, loss}); }
  void Apply(const Gap& /*gap*/) { Apply(Checkpoint{}); }

  void Apply(const Checkpoint& /*checkpoint*/) {
    epoch_starts.push_back(now_ns);
    loaded_before_epoch = loaded;
    while (!loaded.empty()) Unload(loaded.begin());
  }

  void RestateMappings(int32_t pid, uint64_t time_ns, std::vector<HistoryRecord>& out) const {
    const auto first = static_cast<std::ptrdiff_t>(out.size());
    std::map<uint64_t, uint64_t> covered;
    Search(pid, now_ns, [&](size_t number) {
      Mapping mapping = mappings.Copy(number);
      mapping.pid = pid;
      const uint64_t end = mapping.start + std::min(mapping.length, ~mapping.start);
      if (CoverRange(covered, mapping.start, end)) out.push_back({time_ns, std::move(mapping)});
      return false;
    });
    std::reverse(out.begin() + first, out.end());
  }
};

// Each detail gets a state of its own, so that what an earlier one has handed out stays valid.
struct History::Deferred {
  Source source;
  std::mutex mutex;
  std::array<std::unique_ptr<State>, 3> states;  // By detail, as is the next.
  std::array<std::atomic<bool>, 3> ready{};

  std::unique_ptr<State> Read(HistoryDetail detail) const {
    auto state = std::make_unique<State>();
    source(detail, [&](const HistoryRecord& record) { state->Add(record); });
    return state;
  }
};

HistoryDetail DetailOf(const HistoryRecord& record) {
  if (std::holds_alternative<Mapping>(record.what)) return HistoryDetail::kMappings;
  const bool of_task = std::holds_alternative<TaskName>(record.what) ||
                       std::holds_alternative<TaskFork>(record.what) ||
                       std::holds_alternative<TaskExit>(record.what);
  return of_task ? HistoryDetail::kTasks : HistoryDetail::kModulesAndLosses;
}

History::History() : state_(std::make_unique<State>()) {}

History::History(Source source) : deferred_(std::make_unique<Deferred>()) {
  deferred_->source = std::move(source);
  state_ = deferred_->Read(HistoryDetail::kModulesAndLosses);
}

History::History(History&&) noexcept = default;
History& History::operator=(History&&) noexcept = default;
History::~History() = default;

const History::State& History::With(HistoryDetail detail) const {
  if (!deferred_) return *state_;
  const auto index = static_cast<size_t>(detail);
  if (!deferred_->ready[index]) {
    const std::lock_guard lock(deferred_->mutex);
    if (!deferred_->states[index]) deferred_->states[index] = deferred_->Read(detail);
    deferred_->ready[index] = true;
  }
  return *deferred_->states[index];
}

void History::ReadTheRest() {
  if (!deferred_) return;
  state_ = deferred_->Read(HistoryDetail::kMappings);
  deferred_.reset();
}

void History::Add(const HistoryRecord& record) {
  ReadTheRest();
  state_->Add(record);
}

std::optional<std::string_view> History::Comm(int32_t tid, uint64_t time_ns) const {
  const std::string* comm = With(HistoryDetail::kTasks).CommAt(tid, time_ns);
  if (comm == nullptr) return std::nullopt;
  return *comm;
}

uint64_t History::NextCommChange(int32_t tid, uint64_t time_ns) const {
  const State& state = With(HistoryDetail::kTasks);
  const uint64_t next_epoch = FirstAfter(state.epoch_starts, time_ns);
  const auto thread = state.threads.find(tid);
  if (thread == state.threads.end()) return next_epoch;
  return std::min(next_epoch, NextChangeAfter(thread->second.names, time_ns));
}

std::optional<std::string_view> History::Cgroup(int32_t pid, uint64_t time_ns) const {
  const std::string* path = With(HistoryDetail::kTasks).CgroupAt(pid, time_ns);
  if (path == nullptr) return std::nullopt;
  return *path;
}

uint64_t History::NextCgroupChange(int32_t pid, uint64_t time_ns) const {
  const State& state = With(HistoryDetail::kTasks);
  const auto process = state.cgroups.find(pid);
  if (process == state.cgroups.end()) return UINT64_MAX;
  return std::min(FirstAfter(state.epoch_starts, time_ns),
                  NextChangeAfter(process->second, time_ns));
}

const Mapping* History::FindMapping(int32_t pid, uint64_t address, uint64_t time_ns) const {
  const State& state = With(HistoryDetail::kMappings);
  const std::optional<size_t> found = state.Search(
      pid, time_ns, [&](size_t number) { return state.mappings.Holds(number, address); });
  return found ? state.mappings.Get(*found) : nullptr;
}

std::vector<const Mapping*> History::Mappings(int32_t pid, uint64_t time_ns) const {
  const State& state = With(HistoryDetail::kMappings);
  std::vector<const Mapping*> all;
  state.Search(pid, time_ns, [&](size_t number) {
    all.push_back(state.mappings.Get(number));
    return false;
  });
  return all;
}

uint64_t History::MappingVersion(int32_t pid, uint64_t time_ns) const {
  const AddressSpace::Moment at = With(HistoryDetail::kMappings).MomentAt(pid, time_ns);
  return at.space == nullptr ? 0 : at.space->changes[at.count - 1].mapping + 1;
}

uint64_t History::NextMappingChange(int32_t pid, uint64_t time_ns) const {
  const State& state = With(HistoryDetail::kMappings);
  uint64_t next_ns = FirstAfter(state.epoch_starts, time_ns);
  if (const auto process = state.processes.find(pid); process != state.processes.end()) {
    next_ns = std::min(next_ns, NextChangeAfter(process->second, time_ns));
  }
  const AddressSpace* space = state.SpaceAt(pid, time_ns);
  return space == nullptr ? next_ns : std::min(next_ns, NextChangeAfter(space->changes, time_ns));
}

const History::LoadedModule* History::FindModule(uint64_t address, uint64_t time_ns) const {
  for (const LoadedModule& loaded : state_->modules) {
    if (address >= loaded.module.address && address - loaded.module.address < loaded.module.size &&
        time_ns >= loaded.from_ns && time_ns < loaded.until_ns) {
      return &loaded;
    }
  }
  return nullptr;
}

std::vector<const History::LoadedModule*> History::modules() const {
  std::vector<const LoadedModule*> all;
  all.reserve(state_->modules.size());
  for (const LoadedModule& loaded : state_->modules) all.push_back(&loaded);
  return all;
}

uint64_t History::NextModuleChange(uint64_t time_ns) const {
  return FirstAfter(state_->module_changes, time_ns);
}

const std::vector<History::TimedLoss>& History::losses() const { return state_->losses; }

std::vector<HistoryRecord> History::Restate(uint64_t time_ns) const {
  const State& state = With(HistoryDetail::kMappings);
  std::vector<HistoryRecord> records = {{time_ns, Checkpoint{}}};
  for (const auto& [address, loaded] : state.loaded) records.push_back({time_ns, loaded->module});

  std::map<int32_t, bool> alive;
  for (const auto& [tid, thread] : state.threads) {
    alive[thread.pid] |= !thread.exit_ns;
    const std::string* comm = state.CommAt(tid, state.now_ns);
    if (comm == nullptr || (thread.exit_ns && state.now_ns - *thread.exit_ns > kNameLingerNs)) {
      continue;
    }
    const std::string* cgroup = state.CgroupAt(thread.pid, state.now_ns);
    records.push_back(
        {time_ns, TaskName{thread.pid, tid, *comm, false, cgroup != nullptr ? *cgroup : ""}});
    if (thread.exit_ns) records.push_back({time_ns, TaskExit{thread.pid, tid}});
  }
  for (const auto& [pid, changes] : state.processes) {
    const auto known = alive.find(pid);
    if (known == alive.end() || known->second) state.RestateMappings(pid, time_ns, records);
  }
  return records;
}

void History::Compact() {
  ReadTheRest();
  const std::vector<HistoryRecord> records = Restate(0);
  const std::unique_ptr<State> old = std::exchange(state_, std::make_unique<State>());
  for (const HistoryRecord& record : records) Add(record);
  for (auto& [tid, thread] : state_->threads) thread.exit_ns = old->threads[tid].exit_ns;
  state_->now_ns = old->now_ns;
  state_->records = 0;
}

size_t History::records_since_compaction() const { return state_->records; }

}  // namespace kmem
