#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kmem/analysis/census/incident.h"

namespace kmem {

// A zone as the page allocator saw it for one request.
struct RequestZone {
  const IncidentZone* zone = nullptr;
  uint64_t free_bytes = 0;     // Less CMA, unless the request is movable.
  uint64_t floor_bytes = 0;    // What the request had to leave free.
  uint64_t low_bytes = 0;      // Below this the kernel starts to reclaim,
  uint64_t ample_bytes = 0;    // and above this it stops.
  uint64_t fitting_bytes = 0;  // In blocks that are large enough, and not set aside.

  bool has_ample_room() const { return free_bytes > ample_bytes; }
  std::string Label() const;  // "Node 0 Normal"
};

// Those that the request's flags and nodes allow, and whose watermarks the report gives.
std::vector<RequestZone> ZonesOpenToRequest(const Incident& incident);

}  // namespace kmem
