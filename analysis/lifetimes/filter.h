#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/analysis/lifetimes/catalog.h"
#include "kmem/reader/capture.h"

namespace kmem {

// What is unknown is not chosen, and a notice says so.
enum class Match : uint8_t { kNo, kUnknown, kYes };

struct OriginFacts {
  const Origin& origin;
  const Catalog& catalog;
  const Target& target;
  const ValueNames* gfp_names = nullptr;  // The capture's table of flags, if it has one.
  SiteId owner = SiteId::kUnknown;        // Only for the conditions that name owners.

  const Site& site() const { return catalog.site(origin.site); }
};
using OriginTest = std::function<Match(const OriginFacts&)>;

// What one dimension's option asks of an origin.
struct Condition {
  std::string_view dimension;
  std::string_view unsure;  // The notice for origins of which it cannot tell.
  std::vector<OriginTest> any_of;
  bool names_owners = false;

  Match Test(const OriginFacts& facts) const;
};

// Chooses allocations; frees always apply. An empty list lets all through, and any one entry of a
// list is enough. Names are glob patterns.
struct Filter {
  TimeRange time;
  std::vector<int32_t> pids;  // Of a process or a thread.
  std::vector<std::string> comms;
  std::vector<uint32_t> cpus;
  std::vector<Condition> conditions;  // All must hold.
  bool other_tasks = false;           // Chooses the tasks outside the recording's scope instead.
  std::vector<std::string> cgroups;   // With those below them.

  bool AcceptsTask(const NamedTask& task) const;
  bool AcceptsCpu(uint32_t cpu) const;
  // By its time, task and CPU.
  bool AcceptsEvent(const Batch& batch, const Event& event, Catalog& catalog) const;
  bool AcceptsOrigin(const OriginFacts& facts) const;
  bool AcceptsOwner(const OriginFacts& facts) const;

  bool Asks(std::string_view dimension) const;
  bool NamesOwners() const;
  bool NamesTasks() const { return !pids.empty() || !comms.empty() || !cgroups.empty(); }
  bool NarrowsOrigins() const { return !conditions.empty(); }
  bool NarrowsAnything() const;

  // One for each option that asks for something that the catalog does not always know.
  std::vector<Notice> UnsureNotices(const Catalog& catalog, const Target& target) const;
};

}  // namespace kmem
