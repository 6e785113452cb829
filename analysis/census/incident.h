#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/census/balance.h"
#include "kmem/analysis/census/log_figures.h"

namespace kmem {

enum class IncidentKind : uint8_t { kOomKill, kCgroupOom, kAllocationFailure };

struct IncidentTask {
  int32_t pid = 0;
  std::string comm;
  uint64_t rss_pages = 0;
};

struct IncidentVictim {
  int32_t pid = 0;
  std::string comm;
  std::optional<uint64_t> anon_rss_bytes;
  std::optional<uint64_t> virtual_bytes;
};

struct IncidentZone {
  std::optional<uint32_t> node;
  std::string name;
  LogFigures bytes;
  // What it keeps from a request that may use the zone of that index.
  std::vector<uint64_t> reserve_pages;
  std::vector<uint64_t> free_blocks;
  // A bit for each order whose blocks are all in CMA, isolated, or kept for atomic requests.
  uint64_t set_aside_orders = 0;
};

struct IncidentHugePages {
  std::optional<int32_t> node;
  uint64_t page_bytes = 0;
  uint64_t pages = 0;
};

// "memory", "swap", "memory+swap" or "kmem".
struct CgroupCharge {
  std::string name;
  uint64_t usage_bytes = 0;
  uint64_t limit_kilobytes = 0;  // No limit is nearly 2^63 bytes, or once 2^64.
};

struct IncidentReason {
  std::string reason;
  std::string message;
};

// One report of the kernel's. What it does not say is empty.
struct Incident {
  IncidentKind kind = IncidentKind::kOomKill;
  std::optional<uint64_t> time_ns;
  std::string date;
  std::string host;
  std::string release;

  // The request.
  std::optional<std::string> comm;
  std::optional<int32_t> pid;
  std::optional<int32_t> order;  // -1 for a kill that SysRq asked for.
  std::optional<uint64_t> requested_bytes;
  std::optional<uint64_t> gfp_mask;
  std::optional<std::string> gfp_names;
  std::string allowed_nodes;  // "0-1"
  std::string constraint;     // "CONSTRAINT_CPUSET"
  std::string complaint;      // In the words of vmalloc or the per-CPU allocator.
  std::string cache;          // The slab cache that needed the pages.
  std::string stack;          // Of a failure: "FUNCTION MODULE\n" for each frame, innermost first.
  bool by_sysrq = false;

  // The machine.
  std::optional<uint64_t> page_size;
  LogFigures pages;       // But the two of swap, which are bytes.
  LogFigures node_bytes;  // Summed over the nodes.
  std::vector<IncidentZone> zones;
  std::vector<IncidentHugePages> huge_pages;
  std::vector<SlabCache> caches;
  std::vector<IncidentTask> tasks;
  std::string owner;  // The largest outside mm/, from a kernel with allocation profiling.
  uint64_t owner_bytes = 0;

  // The cgroup whose limit it was.
  std::optional<std::string> cgroup;
  std::vector<CgroupCharge> charges;
  LogFigures cgroup_bytes;

  // The outcome.
  std::optional<IncidentVictim> victim;
  uint64_t others_killed = 0;  // With it, by memory.oom.group.
  std::string no_victim;       // The kernel's words for why it killed nobody.

  // What follows from all that.
  bool page_size_assumed = false;
  BalanceSheet sheet;
  std::string cause = "unknown";
  std::vector<IncidentReason> reasons;

  uint64_t Bytes(uint64_t page_count) const {
    return CappedProduct(page_count, page_size.value_or(0));
  }
};

}  // namespace kmem
