#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kmem/analysis/lifetimes/catalog.h"
#include "kmem/analysis/lifetimes/lifetime.h"
#include "kmem/analysis/query/report.h"

// Sums of allocations by caller and by address: the rows of `stat` and of the overview.
namespace kmem {

struct Usage {
  uint64_t hits = 0;
  uint64_t bytes_requested = 0;
  uint64_t bytes_allocated = 0;
  uint64_t pingpong = 0;  // Freed on another CPU than they were allocated on.

  // Negative only if the kernel gave less than was asked for.
  int64_t bytes_wasted() const { return static_cast<int64_t>(bytes_allocated - bytes_requested); }
  Value waste_percent() const;
  void Add(const Usage& more);
};

struct UsageRow {
  // It has the row's site, and for pages its order, migrate type and GFP flags. In a row for an
  // address, the site is that of the latest allocation.
  OriginId origin = 0;
  uint64_t address = 0;  // As in Allocation; 0 in a row for a caller.
  Usage usage;
};

enum class UsageScope { kAll, kOutstanding };

// Slab rows are by site. Page rows are by site, order, migrate type and GFP flags.
std::vector<UsageRow> CallerUsage(const LifetimeTotals& totals, const Catalog& catalog,
                                  Allocator allocator, UsageScope scope);

// It keeps an entry for each address ever seen, so use it only where that table is wanted.
class AddressUsage : public LifetimeObserver {
 public:
  explicit AddressUsage(UsageScope scope);
  ~AddressUsage() override;

  // Slab rows are by pointer. Page rows are by first page, order, migrate type and GFP flags.
  std::vector<UsageRow> Rows(Allocator allocator) const;

  void OnAllocate(const Allocation& allocation, const Origin& origin) override;
  void OnFree(const Allocation& allocation, const Origin& origin, const Free& free,
              Portion portion) override;
  void OnOutstanding(const Allocation& allocation, const Origin& origin, Portion portion) override;

 private:
  struct State;
  UsageScope scope_;
  std::unique_ptr<State> state_;
};

enum class UsageKey {
  kAddress,
  kCallsite,
  kHits,
  kBytes,
  kWaste,
  kFragmentation,
  kPingpong,
  kOrder,
  kMigrateType,
  kGfp,
};

// Largest first by each key in turn. Ties are broken, so the order depends on the capture alone.
void SortUsage(std::vector<UsageRow>& rows, std::span<const UsageKey> keys, const Catalog& catalog);

}  // namespace kmem
