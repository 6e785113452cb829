#include "kmem/analysis/views/usage.h"

#include <algorithm>
#include <tuple>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/query/rollup.h"

namespace kmem {
namespace {

// Like perf, these tables keep apart two sites that have one name, as static functions may.
constexpr Dimension kSiteByAddress = {
    .key = [](const Subject& s) { return KeyPart{.number = IndexOf(s.origin.site)}; }};

// What keeps page rows apart, besides their site or address.
auto RequestOf(const Origin& origin) {
  return std::tie(origin.order, origin.migratetype, origin.gfp_bits, origin.gfp);
}

// Compares a/b with c/d by their continued fractions. Doubles could order near ties differently
// from one host to the next, and 32-bit hosts have no integer for the cross products.
std::strong_ordering CompareFractions(uint64_t a, uint64_t b, uint64_t c, uint64_t d) {
  if (a / b != c / d) return a / b <=> c / d;
  if (a % b == 0 || c % d == 0) return a % b <=> c % d;
  return CompareFractions(d, c % d, b, a % b);
}

std::strong_ordering CompareFragmentation(const UsageRow& a, const UsageRow& b) {
  if (a.bytes_allocated == 0 || b.bytes_allocated == 0) {
    return a.bytes_allocated <=> b.bytes_allocated;
  }
  return CompareFractions(a.bytes_wasted, a.bytes_allocated, b.bytes_wasted, b.bytes_allocated);
}

bool TiedUsageBefore(const UsageRow& a, const UsageRow& b, const Catalog& catalog) {
  if (a.address != b.address) return a.address < b.address;
  const Origin& first = catalog.origin(a.origin);
  const Origin& second = catalog.origin(b.origin);
  if (SiteBefore(catalog.site(first.site), catalog.site(second.site))) return true;
  if (SiteBefore(catalog.site(second.site), catalog.site(first.site))) return false;
  return RequestOf(first) < RequestOf(second);
}

}  // namespace

UsageRow UsageRow::Of(OriginId origin, const Amounts& amounts) {
  return {0,
          origin,
          amounts.allocations,
          amounts.bytes_requested,
          amounts.bytes_allocated,
          amounts.bytes_wasted,
          amounts.pingpong};
}

Amounts AmountsIn(UsageScope scope, const Ledger& ledger, EntryId id) {
  if (scope == UsageScope::kOutstanding) return ledger.outstanding_amounts(id);
  return ledger.key(id).mark == EntryKey::kCarried ? Amounts() : ledger.amounts(id);
}

UsageRows CallerUsage(Replay& replay, const Ledger& ledger, Kind kind, UsageScope scope,
                      bool as_perf) {
  Dimensions by;
  if (as_perf && InfoOf(kind).in_page_frames) by = ParseDimensions("order,migratetype,gfp");
  by.push_back(&kSiteByAddress);
  const Grouping grouping = Grouping(by, kind, replay.catalog(), replay.target()).WithoutBacking();
  UsageRows rows;
  for (const RollupRow& row :
       Rollup(ledger, grouping, [&](EntryId id) { return AmountsIn(scope, ledger, id); })) {
    rows.push_back(UsageRow::Of(ledger.key(row.entries.front()).origin, row.amounts));
    rows.back().bytes_error = ledger.ErrorOf(row.entries, MeasureOf(scope));
  }
  return rows;
}

UsageRow& AddressUsage::RowOf(uint64_t address, const Origin& origin) {
  UsageRows& rows = rows_[origin.kind];
  const bool pages = InfoOf(origin.kind).in_page_frames;
  const auto fresh = static_cast<uint32_t>(rows.size());
  const uint32_t index =
      indexes_[origin.kind].Intern(MixHash(0, address), fresh, [&](uint32_t known) {
        return rows[known].address == address &&
               (!pages || RequestOf(catalog_.origin(rows[known].origin)) == RequestOf(origin));
      });
  if (index == fresh) rows.push_back({address, origin.id});
  return rows[index];
}

void AddressUsage::Count(uint64_t address, const Origin& origin, uint64_t bytes) {
  UsageRow& row = RowOf(address, origin);
  row.origin = origin.id;
  ++row.hits;
  row.bytes_requested += origin.bytes_requested;
  row.bytes_allocated += bytes;
  row.bytes_wasted += origin.bytes_wasted();
}

void AddressUsage::OnAllocate(const Allocation& allocation, const Origin& origin) {
  if (scope_ == UsageScope::kAll) Count(allocation.address, origin, origin.bytes_allocated);
}

void AddressUsage::OnFree(const Allocation& allocation, const Origin& origin, const Free& free,
                          Portion portion) {
  if (scope_ == UsageScope::kAll && portion.last && !free.inferred &&
      IsPingpong(allocation.cpu, free.cpu)) {
    ++RowOf(allocation.address, origin).pingpong;
  }
}

void AddressUsage::OnOutstanding(const Allocation& allocation, const Origin& origin,
                                 Portion portion) {
  if (scope_ == UsageScope::kOutstanding) Count(allocation.address, origin, portion.bytes);
}

UsageRows AddressUsage::TakeRows(Kind kind) {
  indexes_[kind] = {};
  return std::move(rows_[kind]);
}

std::strong_ordering CompareUsage(const UsageRow& a, const UsageRow& b, UsageKey key,
                                  const Catalog& catalog) {
  const auto origin = [&](const UsageRow& row) -> const Origin& {
    return catalog.origin(row.origin);
  };
  switch (key) {
    case UsageKey::kAddress:
      return a.address <=> b.address;
    case UsageKey::kCallsite:
      return catalog.site(origin(a).site).address <=> catalog.site(origin(b).site).address;
    case UsageKey::kHits:
      return a.hits <=> b.hits;
    case UsageKey::kBytes:
      return a.bytes_allocated <=> b.bytes_allocated;
    case UsageKey::kWaste:
      return a.bytes_wasted <=> b.bytes_wasted;
    case UsageKey::kFragmentation:
      return CompareFragmentation(a, b);
    case UsageKey::kPingpong:
      return a.pingpong <=> b.pingpong;
    case UsageKey::kOrder:
      return origin(a).order <=> origin(b).order;
    case UsageKey::kMigrateType:
      return origin(a).migratetype <=> origin(b).migratetype;
    case UsageKey::kGfp:
      break;
  }
  return std::tie(origin(a).gfp_bits, origin(a).gfp) <=>
         std::tie(origin(b).gfp_bits, origin(b).gfp);
}

void SortUsage(UsageRows& rows, std::span<const UsageKey> keys, const Catalog& catalog) {
  std::sort(rows.begin(), rows.end(), [&](const UsageRow& a, const UsageRow& b) {
    for (const UsageKey key : keys) {
      const std::strong_ordering order = CompareUsage(a, b, key, catalog);
      if (std::is_neq(order)) return std::is_gt(order);
    }
    return TiedUsageBefore(a, b, catalog);
  });
}

}  // namespace kmem
