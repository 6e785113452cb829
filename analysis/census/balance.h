#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Where the memory of one moment is. Both /proc and a kernel log's incidents give these values.
namespace kmem {

// The names of the balance sheet's lines, in the output and in the code.
namespace sheet_line {
inline constexpr const char* kFree = "free";
inline constexpr const char* kPerCpuFree = "percpu_free";  // Free pages on the CPUs' own lists.
inline constexpr const char* kAnon = "anon";
inline constexpr const char* kShmem = "shmem";
inline constexpr const char* kPageCache = "page_cache";
inline constexpr const char* kSwapCache = "swap_cache";
inline constexpr const char* kSlab = "slab";  // Only where the next two are not told apart.
inline constexpr const char* kSlabReclaimable = "slab_reclaimable";
inline constexpr const char* kSlabUnreclaimable = "slab_unreclaimable";
inline constexpr const char* kPageTables = "page_tables";
inline constexpr const char* kKernelStacks = "kernel_stacks";
inline constexpr const char* kPerCpu = "percpu";
inline constexpr const char* kHugetlb = "hugetlb";
inline constexpr const char* kVmalloc = "vmalloc";
inline constexpr const char* kDriverPages = "driver_pages";
}  // namespace sheet_line

// A size that passes this is damage. Sums stop here, so that their differences fit an int64_t.
inline constexpr uint64_t kMostCensusBytes = uint64_t{1} << 62;
uint64_t CappedSum(uint64_t a, uint64_t b);
uint64_t CappedProduct(uint64_t a, uint64_t b);
// a - b, or 0.
inline uint64_t Excess(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

struct BalanceLine {
  std::string name;
  uint64_t bytes = 0;

  bool operator==(const BalanceLine&) const = default;
};

// Lines that do not overlap. One that the input does not give is absent, not zero.
struct BalanceSheet {
  std::optional<uint64_t> total_bytes;
  std::vector<BalanceLine> lines;

  // Adds to the line, which it makes if need be.
  void Add(std::string_view name, uint64_t bytes);
  std::optional<uint64_t> Find(std::string_view name) const;
  // The total less the lines. It is negative where the kernel's counters overlap.
  std::optional<int64_t> unaccounted_bytes() const;

  bool operator==(const BalanceSheet&) const = default;
};

struct MemoryZone {
  std::optional<uint32_t> node;
  std::string name;  // "Normal"
  std::optional<uint64_t> free_bytes;
  std::vector<uint64_t> free_blocks;  // By order; empty if unknown.
  // The watermarks, and all that the page allocator has in this zone.
  std::optional<uint64_t> min_bytes;
  std::optional<uint64_t> low_bytes;
  std::optional<uint64_t> high_bytes;
  std::optional<uint64_t> managed_bytes;

  bool operator==(const MemoryZone&) const = default;
};

struct SlabCache {
  std::string name;
  std::vector<std::string> aliases;  // The other caches that are merged into it.
  uint64_t bytes = 0;                // What its slabs take.
  std::optional<uint64_t> objects;   // Those in use.
  std::optional<uint64_t> object_bytes;
  std::optional<bool> reclaimable;

  bool operator==(const SlabCache&) const = default;
};

}  // namespace kmem
