#include "kmem/analysis/lifetimes/filter.h"

#include <algorithm>

#include "kmem/format/text.h"

namespace kmem {
namespace {

template <typename List, typename Accept>
bool EmptyOrAny(const List& list, Accept accept) {
  return list.empty() || std::any_of(list.begin(), list.end(), accept);
}

}  // namespace

Match Condition::Test(const OriginFacts& facts) const {
  Match best = Match::kNo;
  for (const OriginTest& test : any_of) best = std::max(best, test(facts));
  return best;
}

bool Filter::AcceptsTask(const NamedTask& task) const {
  return EmptyOrAny(pids, [&](int32_t id) { return id == task.task.pid || id == task.task.tid; }) &&
         EmptyOrAny(comms,
                    [&](const std::string& pattern) {
                      return task.comm && GlobMatch(pattern, *task.comm);
                    }) &&
         EmptyOrAny(cgroups, [&](const std::string& pattern) {
           return task.cgroup && (pattern == "/" || GlobMatch(pattern, *task.cgroup) ||
                                  GlobMatch(pattern + "/*", *task.cgroup));
         });
}

bool Filter::AcceptsCpu(uint32_t cpu) const {
  return EmptyOrAny(cpus, [&](uint32_t wanted) { return wanted == cpu; });
}

bool Filter::AcceptsEvent(const Batch& batch, const Event& event, Catalog& catalog) const {
  if (!time.Contains(event.time_ns) || !AcceptsCpu(event.cpu)) return false;
  return !NamesTasks() ||
         AcceptsTask(catalog.task(catalog.TaskAt(batch.tasks[event.task], event.time_ns)));
}

bool Filter::AcceptsOrigin(const OriginFacts& facts) const {
  return std::all_of(conditions.begin(), conditions.end(), [&](const Condition& condition) {
    return condition.names_owners || condition.Test(facts) == Match::kYes;
  });
}

bool Filter::AcceptsOwner(const OriginFacts& facts) const {
  return std::all_of(conditions.begin(), conditions.end(), [&](const Condition& condition) {
    return !condition.names_owners || condition.Test(facts) == Match::kYes;
  });
}

bool Filter::NamesOwners() const {
  return std::any_of(conditions.begin(), conditions.end(),
                     [](const Condition& condition) { return condition.names_owners; });
}

bool Filter::Asks(std::string_view dimension) const {
  return std::any_of(conditions.begin(), conditions.end(),
                     [&](const Condition& condition) { return condition.dimension == dimension; });
}

bool Filter::NarrowsAnything() const {
  return NarrowsOrigins() || time.first_ns != 0 || time.last_ns != UINT64_MAX || NamesTasks() ||
         !cpus.empty();
}

std::vector<Notice> Filter::UnsureNotices(const Catalog& catalog, const Target& target) const {
  std::vector<Notice> notices;
  const auto note = [&notices](std::string_view message) {
    AddNotice(notices, {"filter_unsure", std::string(message)});
  };
  for (const Condition& condition : conditions) {
    for (const OriginId id : catalog.origins()) {
      const Origin& origin = catalog.origin(id);
      if (condition.Test({origin, catalog, target, nullptr, origin.site}) != Match::kUnknown)
        continue;
      note(condition.unsure);
      break;
    }
  }
  bool no_comm = false;
  bool no_pid = false;
  bool no_cgroup = false;
  for (const TaskId id : catalog.tasks()) {
    const NamedTask& named = catalog.task(id);
    if (named.task.tid == kUnknownPid) continue;
    no_comm = no_comm || !named.comm;
    no_cgroup = no_cgroup || (!named.cgroup && named.task.tid != 0);
    // The idle task is of no process.
    no_pid = no_pid || (named.task.pid == kUnknownPid && named.task.tid != 0);
  }
  if (no_comm && !comms.empty()) note("--comm leaves out tasks whose name is unknown");
  if (no_cgroup && !cgroups.empty()) {
    note("--cgroup leaves out tasks whose cgroup is unknown, as all are in an imported trace");
  }
  if (no_pid && !pids.empty()) {
    note("--pid leaves out threads whose process is unknown; give each thread's own id");
  }
  return notices;
}

}  // namespace kmem
