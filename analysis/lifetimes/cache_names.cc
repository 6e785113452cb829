#include "kmem/analysis/lifetimes/cache_names.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/analysis/lifetimes/ledger.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// The one cache that grew by about `objects` more than named allocations explain, while none of the
// others can have grown by half as much. Null if there is none.
const KnownCache* CacheThatGrew(const std::vector<const KnownCache*>& candidates, uint64_t objects,
                                const std::map<std::string, uint64_t>& explained) {
  const auto wanted = static_cast<double>(objects);
  const KnownCache* found = nullptr;
  for (const KnownCache* cache : candidates) {
    if (!cache->growth) return nullptr;
    const auto named = explained.find(ComparableCacheName(cache->name));
    const double growth = static_cast<double>(*cache->growth) -
                          (named != explained.end() ? static_cast<double>(named->second) : 0);
    const auto error = static_cast<double>(cache->growth_error);
    if (growth + error < wanted / 2) continue;
    if (found != nullptr || growth - error < wanted / 2) return nullptr;
    found = cache;
  }
  return found;
}

}  // namespace

CacheNames::CacheNames(std::vector<KnownCache> caches) : caches_(std::move(caches)) {
  for (size_t i = 0; i < caches_.size(); ++i) by_name_.try_emplace(caches_[i].name, i);
  for (size_t i = 0; i < caches_.size(); ++i) {
    for (const std::string& alias : caches_[i].aliases) by_name_.try_emplace(alias, i);
  }
}

const KnownCache* CacheNames::Find(std::string_view any_name) const {
  const auto found = by_name_.find(any_name);
  return found != by_name_.end() ? &caches_[found->second] : nullptr;
}

std::string_view CacheNames::Canonical(std::string_view name) const {
  const KnownCache* cache = Find(name);
  return cache != nullptr ? cache->name : name;
}

std::span<const std::string> CacheNames::AliasesOf(std::string_view name) const {
  const KnownCache* cache = Find(name);
  return cache != nullptr ? cache->aliases : std::span<const std::string>();
}

bool CacheNames::Matches(std::string_view pattern, std::string_view cache) const {
  const std::span<const std::string> aliases = AliasesOf(cache);
  return GlobMatch(pattern, cache) || ComparableCacheName(pattern) == cache ||
         std::any_of(aliases.begin(), aliases.end(),
                     [&](const std::string& alias) { return GlobMatch(pattern, alias); });
}

void CacheNames::InferFromSlabinfo(const Ledger& ledger, Catalog& catalog) const {
  struct Unnamed {
    OriginId origin{};
    uint64_t outstanding = 0;
  };
  std::map<std::pair<uint64_t, SiteId>, Unnamed> unnamed;
  std::map<std::string, uint64_t> explained;
  for (const EntryId id : ledger.ids()) {
    const Origin& origin = ledger.origin(id);
    const uint64_t outstanding = ledger.amounts(id).outstanding;
    if (origin.cache) {
      explained[ComparableCacheName(*origin.cache)] += outstanding;
    } else if (origin.role == EventRole::kCacheAlloc) {
      Unnamed& site = unnamed[{origin.bytes_allocated, origin.site}];
      site = {origin.id, site.outstanding + outstanding};
    }
  }
  for (const auto& [key, site] : unnamed) {
    // What is outstanding is in a cache that slabinfo lists. What is gone may have taken its cache.
    if (site.outstanding == 0) continue;
    std::vector<const KnownCache*> candidates;
    for (const KnownCache& cache : caches_) {
      // kmem_cache_alloc reaches one of kmalloc's caches only under a merged name.
      const bool reachable = !KmallocClassOf(cache.name) || !cache.aliases.empty();
      if (cache.object_bytes == key.first && key.first != 0 && reachable) {
        candidates.push_back(&cache);
      }
    }
    const KnownCache* cache = candidates.size() == 1
                                  ? candidates.front()
                                  : CacheThatGrew(candidates, site.outstanding, explained);
    if (cache != nullptr) catalog.InferCache(site.origin, cache->name);
  }
}

std::string KmallocCacheName(uint64_t bytes) {
  if (bytes >= 1024 && bytes % 1024 == 0) return fmt::format("kmalloc-{}k", bytes / 1024);
  return fmt::format("kmalloc-{}", bytes);
}

std::optional<uint64_t> KmallocClassOf(std::string_view cache) {
  // SLAB called them size-64 before Linux 3.10.
  if (!cache.starts_with("kmalloc-") && !cache.starts_with("dma-kmalloc-") &&
      !cache.starts_with("size-")) {
    return std::nullopt;
  }
  return ParseSize(cache.substr(cache.rfind('-') + 1));
}

std::string ComparableCacheName(std::string_view cache) {
  const std::optional<uint64_t> size = KmallocClassOf(cache);
  return size ? KmallocCacheName(*size) : std::string(cache);
}

}  // namespace kmem
