#include "kmem/analysis/lifetimes/catalog.h"

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <deque>
#include <map>
#include <tuple>

#include "kmem/format/intern_table.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kUsesOfAddress = static_cast<size_t>(Names::Use::kSample) + 1;
// Each process has its own mappings, so a cache of answers would grow as long as the replay runs.
constexpr size_t kMostCachedUserSites = size_t{1} << 16;

// An answer, and the times between which it is known to hold.
template <typename Id>
struct TimedId {
  Id id{};
  uint64_t from_ns = 1;
  uint64_t until_ns = 0;

  bool HoldsAt(uint64_t time_ns) const { return time_ns >= from_ns && time_ns < until_ns; }
};

bool SameLocation(const Location& a, const Location& b) {
  return a.symbol == b.symbol && a.offset == b.offset && a.object == b.object &&
         a.object_id == b.object_id && a.is_sample == b.is_sample;
}

uint64_t KeyOfTask(const Task& task) {
  return uint64_t{static_cast<uint32_t>(task.pid)} << 32 | static_cast<uint32_t>(task.tid);
}

auto OriginIdentity(const Origin& o) {
  return std::tuple(o.role, o.site, o.bytes_requested, o.bytes_allocated, o.gfp, o.gfp_bits, o.node,
                    o.order, o.migratetype, o.for_slab, o.for_vmalloc, o.by_pointer, o.accounted,
                    o.weight_bits, o.cache_inferred ? std::nullopt : o.cache);
}

}  // namespace

std::optional<std::string> Site::Text() const {
  if (address) return FormatLocation(location, *address);
  if (location.symbol.empty()) return std::nullopt;
  return FormatLocation(location, 0);
}

std::optional<std::string> Site::Function() const {
  return location.symbol.empty() ? Text() : std::string(location.symbol);
}

std::optional<std::string_view> Site::Module() const {
  if (!location.in_module) return std::nullopt;
  return location.object;
}

struct Catalog::State {
  Names& names;
  const History& history;

  std::deque<Site> sites = std::deque<Site>(1);
  InternTable site_table;
  std::array<boost::unordered_flat_map<uint64_t, TimedId<SiteId>>, kUsesOfAddress> kernel_sites;
  boost::unordered_flat_map<std::pair<uint64_t, uint64_t>, SiteId> user_sites;
  boost::unordered_flat_map<std::pair<uint64_t, uint64_t>, bool> is_user_code;
  bool has_cut_user_stacks = false;
  bool keeps_whole_stacks = false;

  std::deque<std::vector<SiteId>> stacks = std::deque<std::vector<SiteId>>(1);
  InternTable stack_table;
  std::vector<SiteId> frames;  // Of the stack being built.

  std::deque<NamedTask> tasks = {{}, {.task = {.other = true}}};  // Unknown, and out of scope.
  InternTable task_table;
  boost::unordered_flat_map<uint64_t, TimedId<TaskId>> current_tasks;

  CacheNames caches;
  std::deque<Origin> origins;
  InternTable origin_table;
  // The origins of one call site and size share their cache.
  struct CacheGuess {
    std::optional<std::string> name;
    bool contradicted = false;
    std::vector<OriginId> origins;
  };
  std::map<std::pair<SiteId, uint64_t>, CacheGuess> cache_guesses;
  std::vector<CacheGuess*> guess_of_origin;

  SiteId InternSite(uint64_t address, const Location& location, bool user) {
    const auto place = [](const Site& site) {
      return site.user && site.location.object_address ? site.location.object_address
                                                       : site.address;
    };
    Site site{.address = address, .location = location, .user = user};
    if (!user && IsStandInAddress(address)) site.address.reset();
    const uint64_t hash = MixHash(std::hash<std::string_view>()(location.symbol),
                                  place(site).value_or(location.offset.value_or(0)));
    const auto fresh = static_cast<uint32_t>(sites.size());
    const uint32_t index = site_table.Intern(hash, fresh, [&](uint32_t known) {
      return sites[known].user == user && place(sites[known]) == place(site) &&
             SameLocation(sites[known].location, location);
    });
    if (index != fresh) return SiteId{index};
    if (!user) site.role = RoleOfFunction(location.symbol);
    sites.push_back(site);
    return SiteId{index};
  }

  TaskId InternTask(const Task& task, std::optional<std::string_view> comm,
                    std::optional<std::string_view> cgroup) {
    const std::hash<std::string_view> hash;
    const auto fresh = static_cast<uint32_t>(tasks.size());
    const uint32_t index = task_table.Intern(
        MixHash(hash(comm.value_or("")) + 3 * hash(cgroup.value_or("")), KeyOfTask(task)), fresh,
        [&](uint32_t known) {
          return tasks[known].task == task && tasks[known].comm == comm &&
                 tasks[known].cgroup == cgroup;
        });
    if (index == fresh) {
      tasks.push_back({task, std::optional<std::string>(comm), std::optional<std::string>(cgroup)});
    }
    return TaskId{index};
  }

  void ApplyGuess(const CacheGuess& guess, OriginId id) {
    Origin& origin = origins[IndexOf(id)];
    origin.cache = guess.contradicted ? std::nullopt : guess.name;
    origin.cache_inferred = origin.cache.has_value();
  }
};

Catalog::Catalog(Names& names, const History& history) : state_(new State{names, history}) {}
Catalog::~Catalog() = default;

SiteId Catalog::KernelSite(uint64_t address, uint64_t time_ns, Names::Use use) {
  if (address == 0) return SiteId::kUnknown;
  TimedId<SiteId>& known = state_->kernel_sites.at(static_cast<size_t>(use))[address];
  if (!known.HoldsAt(time_ns)) {
    known = {state_->InternSite(address, state_->names.Kernel(address, time_ns, use), false),
             time_ns, state_->history.NextModuleChange(time_ns)};
  }
  return known.id;
}

SiteId Catalog::UserSite(int32_t pid, uint64_t address, uint64_t time_ns, Names::Use use) {
  if (state_->user_sites.size() == kMostCachedUserSites) state_->user_sites.clear();
  const uint64_t version = state_->history.MappingVersion(pid, time_ns);
  SiteId& id = state_->user_sites[{kUsesOfAddress * version + static_cast<uint64_t>(use), address}];
  if (id == SiteId::kUnknown) {
    id = state_->InternSite(address, state_->names.User(pid, address, time_ns, use), true);
  }
  return id;
}

std::span<const uint64_t> Catalog::SoundUserFrames(int32_t pid, std::span<const uint64_t> frames,
                                                   uint64_t time_ns) {
  const uint64_t version = frames.empty() ? 0 : state_->history.MappingVersion(pid, time_ns);
  if (version == 0 || state_->keeps_whole_stacks) return frames;
  if (state_->is_user_code.size() >= kMostCachedUserSites) state_->is_user_code.clear();
  // The first is a register's value and no guess, so it stays.
  for (size_t i = 1; i < frames.size(); ++i) {
    const auto [known, added] = state_->is_user_code.try_emplace({version, frames[i]});
    if (added) {
      constexpr uint32_t kExecutable = 4;
      const Mapping* mapping = state_->history.FindMapping(pid, frames[i], time_ns);
      known->second = mapping != nullptr && (mapping->protection & kExecutable) != 0;
    }
    if (known->second) continue;
    state_->has_cut_user_stacks = true;
    return frames.first(i);
  }
  return frames;
}

bool Catalog::has_cut_user_stacks() const { return state_->has_cut_user_stacks; }

void Catalog::KeepWholeStacks() { state_->keeps_whole_stacks = true; }

StackId Catalog::InternStack(std::span<const SiteId> frames) {
  if (frames.empty()) return StackId::kNone;
  auto& stacks = state_->stacks;
  const auto fresh = static_cast<uint32_t>(stacks.size());
  const uint32_t index =
      state_->stack_table.Intern(HashWords(0, frames), fresh, [&](uint32_t known) {
        return std::equal(frames.begin(), frames.end(), stacks[known].begin(), stacks[known].end());
      });
  if (index == fresh) stacks.emplace_back(frames.begin(), frames.end());
  return StackId{index};
}

StackId Catalog::StackOf(const Batch& batch, const Event& event) {
  std::vector<SiteId>& frames = state_->frames;
  frames.clear();
  // The innermost frame of each part is where the processor was, and no return address.
  Names::Use use = Names::Use::kExact;
  for (const uint64_t address : batch.Stack(batch.shapes[event.shape].kernel_stack)) {
    const SiteId id = KernelSite(address, event.time_ns, use);
    if (!frames.empty() || site(id).role != FunctionRole::kTracer) frames.push_back(id);
    use = Names::Use::kReturnAddress;
  }
  use = Names::Use::kExact;
  const int32_t pid = batch.tasks[event.task].pid;
  for (const uint64_t address :
       SoundUserFrames(pid, batch.Stack(event.user_stack), event.time_ns)) {
    frames.push_back(UserSite(pid, address, event.time_ns, use));
    use = Names::Use::kReturnAddress;
  }
  return InternStack(frames);
}

TaskId Catalog::TaskAt(const Task& task, uint64_t time_ns) {
  if (task.other) return TaskId::kOutOfScope;
  if (task == Task{}) return TaskId::kUnknown;
  TimedId<TaskId>& current = state_->current_tasks[KeyOfTask(task)];
  if (current.HoldsAt(time_ns)) return current.id;
  const History& history = state_->history;
  current = {
      state_->InternTask(task, history.Comm(task.tid, time_ns), history.Cgroup(task.pid, time_ns)),
      time_ns,
      std::min(history.NextCommChange(task.tid, time_ns),
               history.NextCgroupChange(task.pid, time_ns))};
  return current.id;
}

TaskId Catalog::CgroupAt(const Task& task, uint64_t time_ns) {
  const std::optional<std::string_view> cgroup = state_->history.Cgroup(task.pid, time_ns);
  return cgroup ? state_->InternTask({}, std::nullopt, cgroup) : TaskId::kUnknown;
}

void Catalog::ForgetTimes() {
  for (auto& sites : state_->kernel_sites) sites.clear();
  state_->current_tasks.clear();
}

OriginId Catalog::InternOrigin(const Origin& origin) {
  State& state = *state_;
  const auto fresh = static_cast<uint32_t>(state.origins.size());
  const uint64_t hash =
      MixHash(MixHash(MixHash(origin.order, IndexOf(origin.site)), origin.bytes_requested),
              origin.gfp_bits.value_or(0));
  const OriginId id{state.origin_table.Intern(hash, fresh, [&](uint32_t known) {
    return OriginIdentity(state.origins[known]) == OriginIdentity(origin);
  })};
  if (IndexOf(id) != fresh) return id;
  state.origins.emplace_back(origin).id = id;
  State::CacheGuess*& guess = state.guess_of_origin.emplace_back();
  if (origin.role == EventRole::kCacheAlloc && !origin.cache) {
    guess = &state.cache_guesses[{origin.site, origin.bytes_allocated}];
    guess->origins.push_back(id);
    state.ApplyGuess(*guess, id);
  }
  return id;
}

void Catalog::InferCache(OriginId origin, std::string_view cache) {
  State::CacheGuess* guess = state_->guess_of_origin[IndexOf(origin)];
  cache = state_->caches.Canonical(cache);
  if (guess == nullptr || guess->contradicted || guess->name == cache) return;
  guess->contradicted = guess->name.has_value();
  guess->name = cache;
  for (const OriginId id : guess->origins) state_->ApplyGuess(*guess, id);
}

const Site& Catalog::site(SiteId id) const { return state_->sites[IndexOf(id)]; }
std::span<const SiteId> Catalog::stack(StackId id) const { return state_->stacks[IndexOf(id)]; }
const NamedTask& Catalog::task(TaskId id) const { return state_->tasks[IndexOf(id)]; }
const Origin& Catalog::origin(OriginId id) const { return state_->origins[IndexOf(id)]; }
IdRange<SiteId> Catalog::sites() const { return {state_->sites.size()}; }
IdRange<TaskId> Catalog::tasks() const { return {state_->tasks.size()}; }
IdRange<OriginId> Catalog::origins() const { return {state_->origins.size()}; }
void Catalog::set_caches(CacheNames caches) { state_->caches = std::move(caches); }
const CacheNames& Catalog::caches() const { return state_->caches; }

}  // namespace kmem
