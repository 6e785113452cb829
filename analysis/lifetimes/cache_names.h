#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kmem {

class Catalog;
class Ledger;

// What a recording's snapshots say of one slab cache.
struct KnownCache {
  std::string name;                  // As slabinfo shows it.
  std::vector<std::string> aliases;  // The other names that SLUB merged into it.
  uint64_t object_bytes = 0;         // 0 if slabinfo does not list it.
  // The change in its active objects from the start to the end, and how far off that may be.
  std::optional<int64_t> growth;
  uint64_t growth_error = 0;
};

// Gives each cache one name, and finds the cache of allocations whose events name none.
class CacheNames {
 public:
  CacheNames() = default;
  explicit CacheNames(std::vector<KnownCache> caches);

  const std::vector<KnownCache>& all() const { return caches_; }
  bool has_aliases() const { return by_name_.size() > caches_.size(); }
  const KnownCache* Find(std::string_view any_name) const;
  std::string_view Canonical(std::string_view name) const;
  std::span<const std::string> AliasesOf(std::string_view name) const;
  // Whether the pattern matches any name of the cache.
  bool Matches(std::string_view pattern, std::string_view cache) const;

  // Names the cache of each origin that has none, where its size or else slabinfo's growth leaves
  // only one. `ledger` must reach the end of the recording.
  void InferFromSlabinfo(const Ledger& ledger, Catalog& catalog) const;

 private:
  std::vector<KnownCache> caches_;
  std::map<std::string, size_t, std::less<>> by_name_;
};

// As slabinfo names the general caches. The cgroup, DMA and reclaimable copies count with them.
std::string KmallocCacheName(uint64_t bytes);
// The size class of any of kmalloc's caches: 64 for "kmalloc-cg-64" and "dma-kmalloc-64".
std::optional<uint64_t> KmallocClassOf(std::string_view cache);
// The name under which events and slabinfo are compared. Events do not say which of kmalloc's
// caches of one size they used, so those are taken together.
std::string ComparableCacheName(std::string_view cache);

}  // namespace kmem
