#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kmem/analysis/lifetimes/catalog.h"
#include "kmem/reader/capture.h"

namespace kmem {

// Chooses allocations; frees always apply. An empty list lets all through, and any one entry of a
// list is enough. Names are glob patterns.
struct Filter {
  TimeRange time;
  std::vector<int32_t> pids;  // Of a process or a thread.
  std::vector<std::string> comms;
  std::vector<uint32_t> cpus;
  std::vector<std::string> sites;  // "function" or "function+0x1a"
  std::vector<std::string> modules;
  std::vector<std::string> caches;
  std::vector<uint32_t> orders;
  std::vector<std::string> migrate_types;  // By name, in any case, or by number.
  std::vector<std::string> gfp_flags;      // "__GFP_ZERO" also matches a name that includes it.

  bool AcceptsTask(const NamedTask& task) const;
  bool AcceptsCpu(uint32_t cpu) const;
  // By its time, task and CPU.
  bool AcceptsEvent(const Batch& batch, const Event& event, Catalog& catalog) const;
  // `gfp_names` is the capture's table of flags, or null if it has none.
  bool AcceptsOrigin(const Origin& origin, const Site& site, const Target& target,
                     const ValueNames* gfp_names) const;

  // Whether it looks at more than the time, the task and the CPU.
  bool NarrowsOrigins() const;
  bool NarrowsAnything() const;
};

}  // namespace kmem
