#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/facts.h"

// What the kernel's files say of one moment, in their own units. account.h draws the conclusions.
namespace kmem {

// Counters by the kernel's name: in bytes, but for the numbers of huge pages.
using MeminfoCounters = std::map<std::string, uint64_t, std::less<>>;

struct SlabRow {
  std::string name;
  uint64_t objects = 0;  // In use.
  uint64_t object_bytes = 0;
  std::optional<uint64_t> pages;  // slabinfo gives pages, and slabtop bytes.
  std::optional<uint64_t> bytes;
  uint64_t bytes_per_page = 0;  // That its objects fill, which shows the page size.
  uint64_t objects_per_slab = 0;
};

struct VmallocAreas {
  uint64_t areas = 0;
  uint64_t areas_with_pages = 0;
  uint64_t pages = 0;
  uint64_t mapped_bytes = 0;
};
// A function and its module; either is empty where there is none.
using CodeName = std::pair<std::string, std::string>;

struct ZonePages {
  uint32_t node = 0;
  std::string name;
  std::vector<uint64_t> free_blocks;
  std::optional<uint64_t> free;
  std::optional<uint64_t> min;
  std::optional<uint64_t> low;
  std::optional<uint64_t> high;
  std::optional<uint64_t> managed;
  std::optional<uint64_t> on_cpu_lists;
  std::optional<uint64_t> zsmalloc;
  bool capped = false;  // The kernel stopped counting a free list.
};

struct AllocTag {
  std::string tag;  // "fs/a.c:10 [fat] func:f"
  CodeName code;
  uint64_t bytes = 0;
  uint64_t calls = 0;
};

enum class OwnerSource { kPageOwner, kAllocinfo, kSlub, kKmemleak };

// Allocations that one stack made.
struct StackRecord {
  OwnerSource source = OwnerSource::kPageOwner;
  std::string frames;  // A line for each, innermost first, as ParseStackLine reads them.
  std::optional<uint64_t> objects;
  std::optional<uint64_t> pages;  // page_owner
  std::optional<uint64_t> bytes;  // kmemleak, which has a record for each object.
  std::string cache;              // SLUB; empty if unknown.
  std::string site;               // SLUB's call site, as a frame.
};

struct DmaExporter {
  std::string name;
  uint64_t bytes = 0;
  uint64_t buffers = 0;
};

// The allocated objects of one cache that point to one symbol.
struct CacheHolder {
  std::string cache;
  CodeName symbol;
  uint64_t objects = 0;
  uint64_t bytes = 0;
};

struct Census {
  std::optional<MeminfoCounters> meminfo;
  std::optional<std::vector<SlabRow>> slabinfo;
  std::optional<std::vector<SlabRow>> slabtop;
  std::optional<std::map<CodeName, VmallocAreas>> vmallocinfo;
  std::map<uint64_t, uint64_t> vmalloc_page_sizes;  // How many areas fit each page size.
  std::vector<ZonePages> buddyinfo;
  std::vector<ZonePages> pagetypeinfo;
  std::vector<ZonePages> zoneinfo;
  std::vector<AllocTag> allocinfo;
  std::vector<StackRecord> stacks;
  uint64_t repeated_leaks = 0;  // kmemleak's records of an object that it had listed already.
  // Kernel memory by cgroup. The name is empty where the input does not give it.
  std::map<std::string, std::optional<uint64_t>> cgroups;
  std::optional<uint64_t> dying_cgroups;
  std::optional<uint64_t> surplus_memory_cgroups;  // Over any other controller's, in version 1.

  // Only our own snapshots say these.
  std::map<std::string, std::vector<std::string>> slab_aliases;
  std::vector<DmaExporter> dma_buffers;
  std::optional<uint64_t> socket_pages;
  std::vector<CacheHolder> holders;

  std::vector<std::string> missing;  // For people: what could not be read, and why.

  std::map<std::string, uint64_t> unread_lines;  // By the name of the file.
};

Census ReadCensus(const Snapshot& snapshot);

}  // namespace kmem
