#pragma once

#include <cstdint>
#include <vector>

#include "kmem/analysis/views/allocation_profile.h"
#include "kmem/analysis/views/leaks.h"
#include "kmem/analysis/views/pagemap.h"
#include "kmem/analysis/views/timeline.h"

namespace kmem {

inline constexpr size_t kMostFlameNodes = 10'000;
inline constexpr uint64_t kMostFlameDepth = 160;

// A tree of callees with no more than kMostFlameNodes nodes.
struct FlameGraph {
  Kind kind = Kind::kSlab;
  GraphWeight weight = GraphWeight::kBytes;
  uint64_t total = 0;
  uint64_t least_weight = 0;  // Lighter branches are folded.
  bool has_stacks = false;
  std::vector<TreeNode> nodes;
  std::vector<FunctionShare> functions;  // Those of folded branches too.
};

struct DashboardOptions {
  LeaksOptions leaks;
  PagemapOptions pagemap;
};

// Every view that the HTML report shows.
struct Dashboard {
  Report overview;
  Report callers;
  Report outstanding;
  Report caches;
  Report timeline;
  Report pages;

  std::vector<FlameGraph> flames;  // For each weight of each kind that has allocations.
  std::vector<TimelinePoint> series;
  PageblockMap map;
  std::vector<Notice> notices;  // Of all the views and the replay, each once.

  std::vector<Report*> Reports() {
    return {&overview, &callers, &outstanding, &caches, &timeline, &pages};
  }
};

// Computes them all in one replay. The flame graphs refer to `frames`.
Dashboard MakeDashboard(Replay& replay, FrameTable& frames, const DashboardOptions& options = {});

}  // namespace kmem
