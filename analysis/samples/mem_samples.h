#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/samples/data_source.h"

namespace kmem {

// A sampled access to data: a page fault, a load or a store.
struct MemSample {
  const Schema* schema = nullptr;
  uint64_t time_ns = 0;
  Task task;
  uint64_t address = 0;  // 0 where the hardware gave none.
  uint64_t weight = 0;
  DataSource source{0};
  std::optional<uint64_t> ip;
  bool in_kernel = false;  // The instruction, whatever the data.
  // Whose mappings name `ip` and `address`: nobody's, in a guest or a hypervisor.
  int32_t mapped_by = kUnknownPid;
};

// For an event that is no tracepoint.
MemSample ReadSample(const Batch& batch, const Event& event, const Schema& schema);

// The sample's instruction; site 0 if it was not recorded.
SiteId SampleSite(const MemSample& sample, Catalog& catalog);
// The instruction and then its callers.
StackId SampleStack(const MemSample& sample, const Batch& batch, const Event& event,
                    Catalog& catalog);
// The variable or region that the sample touched, in its process or else in the kernel.
Location SampleData(const MemSample& sample, Names& names);

// Knows which slab object holds an address at the moment that the replay has reached.
class SlabObjectIndex : public LifetimeObserver {
 public:
  struct Place {
    SiteId site = SiteId::kUnknown;
    uint64_t offset = 0;
  };

  void OnAllocate(const Allocation& allocation, const Origin& origin) override;
  void OnFree(const Allocation& allocation, const Origin& origin, const Free& free,
              Portion portion) override;

  std::optional<Place> Find(uint64_t address) const;

 private:
  struct Object {
    uint64_t bytes = 0;
    SiteId site = SiteId::kUnknown;
  };

  std::map<uint64_t, Object> objects_;  // By address. None overlap.
};

}  // namespace kmem
