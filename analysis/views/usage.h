#pragma once

#include <compare>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/report.h"
#include "kmem/format/intern_table.h"

// The rows of `perf kmem`, by caller and by address, and their order.
namespace kmem {

// The part of Amounts that these tables show. There may be millions, so it holds no more.
struct UsageRow {
  uint64_t address = 0;  // As in Allocation; 0 in a row for a caller.
  // It has the row's site, and for pages its order, migrate type and GFP flags. In a row for an
  // address, the site is that of the latest allocation.
  OriginId origin{};
  uint64_t hits = 0;
  uint64_t bytes_requested = 0;
  uint64_t bytes_allocated = 0;
  uint64_t bytes_wasted = 0;
  uint64_t pingpong = 0;
  uint64_t bytes_error = 0;  // Of a caller in a sample.

  static UsageRow Of(OriginId origin, const Amounts& amounts);
};
using UsageRows = std::deque<UsageRow>;

enum class UsageScope { kAll, kOutstanding };
inline Measure MeasureOf(UsageScope scope) {
  return scope == UsageScope::kAll ? Measure::kAllocated : Measure::kOutstanding;
}
Amounts AmountsIn(UsageScope scope, const Ledger& ledger, EntryId id);

// By site. With `as_perf`, pages are also by order, migrate type and GFP flags.
UsageRows CallerUsage(Replay& replay, const Ledger& ledger, Kind kind, UsageScope scope,
                      bool as_perf = true);

// Objects by pointer, and pages by first page, order, migrate type and GFP flags. It keeps a row
// for each address ever seen, so use it only where that table is wanted.
class AddressUsage : public LifetimeObserver {
 public:
  AddressUsage(const Catalog& catalog, UsageScope scope) : catalog_(catalog), scope_(scope) {}

  UsageRows TakeRows(Kind kind);

  void OnAllocate(const Allocation& allocation, const Origin& origin) override;
  void OnFree(const Allocation& allocation, const Origin& origin, const Free& free,
              Portion portion) override;
  void OnOutstanding(const Allocation& allocation, const Origin& origin, Portion portion) override;

 private:
  UsageRow& RowOf(uint64_t address, const Origin& origin);
  void Count(uint64_t address, const Origin& origin, uint64_t bytes);

  const Catalog& catalog_;
  UsageScope scope_;
  PerKind<UsageRows> rows_;
  PerKind<InternTable> indexes_;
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

std::strong_ordering CompareUsage(const UsageRow& a, const UsageRow& b, UsageKey key,
                                  const Catalog& catalog);
// Largest first by each key in turn. Ties are broken, so the order depends on the capture alone.
void SortUsage(UsageRows& rows, std::span<const UsageKey> keys, const Catalog& catalog);

}  // namespace kmem
