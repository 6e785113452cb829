#include "kmem/analysis/lifetimes/filter_notices.h"

namespace kmem {

std::vector<Notice> UnsureFilterNotices(const Filter& filter, const Catalog& catalog) {
  bool no_cache = false;
  bool no_site = false;
  for (OriginId id = 0; id < catalog.origin_count(); ++id) {
    const Origin& origin = catalog.origin(id);
    no_cache = no_cache || (origin.allocator() == Allocator::kSlab && !origin.cache);
    no_site = no_site || origin.site == 0;
  }
  bool no_comm = false;
  bool no_pid = false;
  for (TaskId id = 0; id < catalog.task_count(); ++id) {
    const NamedTask& named = catalog.task(id);
    if (named.task.tid == kUnknownPid) continue;
    no_comm = no_comm || !named.comm;
    // The idle task is of no process.
    no_pid = no_pid || (named.task.pid == kUnknownPid && named.task.tid != 0);
  }

  std::vector<Notice> notices;
  const auto note = [&notices](const auto& wanted, bool unknown, const char* message) {
    if (!wanted.empty() && unknown) notices.push_back({"filter_unsure", message});
  };
  note(filter.caches, no_cache,
       "--cache leaves out the sites whose cache no event names, as when nothing of theirs was "
       "freed; `leaks --by cache` has them as unknown");
  note(filter.sites, no_site, "--callsite leaves out allocations whose caller is unknown");
  note(filter.modules, no_site, "--module leaves out allocations whose caller is unknown");
  note(filter.comms, no_comm, "--comm leaves out tasks whose name is unknown");
  note(filter.pids, no_pid,
       "--pid leaves out threads whose process is unknown; give each thread's own id");
  return notices;
}

}  // namespace kmem
