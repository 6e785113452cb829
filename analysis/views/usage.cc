#include "kmem/analysis/views/usage.h"

#include <algorithm>
#include <compare>
#include <map>
#include <tuple>

#include <boost/unordered/unordered_flat_map.hpp>

#include "kmem/analysis/query/columns.h"

namespace kmem {
namespace {

// What keeps page rows apart, besides their site or address. It is the same for all slab rows.
using UsageKind = std::tuple<uint32_t, std::optional<int32_t>, std::optional<uint64_t>,
                             std::optional<std::string>>;

UsageKind UsageKindOf(const Origin& origin) {
  if (origin.allocator() == Allocator::kSlab) return {};
  return {origin.order, origin.migratetype, origin.gfp_bits, origin.gfp};
}

// Compares a/b with c/d by their continued fractions. Doubles could order near ties differently
// from one host to the next, and 32-bit hosts have no integer for the cross products.
std::strong_ordering CompareFractions(uint64_t a, uint64_t b, uint64_t c, uint64_t d) {
  if (a / b != c / d) return a / b <=> c / d;
  if (a % b == 0 || c % d == 0) return a % b <=> c % d;
  return CompareFractions(d, c % d, b, a % b);
}

std::strong_ordering CompareFragmentation(const Usage& a, const Usage& b) {
  if (a.bytes_allocated == 0 || b.bytes_allocated == 0) {
    return a.bytes_allocated <=> b.bytes_allocated;
  }
  return CompareFractions(b.bytes_requested, b.bytes_allocated, a.bytes_requested,
                          a.bytes_allocated);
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
      return a.usage.hits <=> b.usage.hits;
    case UsageKey::kBytes:
      return a.usage.bytes_allocated <=> b.usage.bytes_allocated;
    case UsageKey::kWaste:
      return a.usage.bytes_wasted() <=> b.usage.bytes_wasted();
    case UsageKey::kFragmentation:
      return CompareFragmentation(a.usage, b.usage);
    case UsageKey::kPingpong:
      return a.usage.pingpong <=> b.usage.pingpong;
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

bool TiedUsageBefore(const UsageRow& a, const UsageRow& b, const Catalog& catalog) {
  if (a.address != b.address) return a.address < b.address;
  const Origin& first = catalog.origin(a.origin);
  const Origin& second = catalog.origin(b.origin);
  if (SiteBefore(catalog.site(first.site), catalog.site(second.site))) return true;
  if (SiteBefore(catalog.site(second.site), catalog.site(first.site))) return false;
  return std::pair(UsageKindOf(first), a.origin) < std::pair(UsageKindOf(second), b.origin);
}

}  // namespace

Value Usage::waste_percent() const {
  if (bytes_allocated == 0) return {};
  return 100.0 * static_cast<double>(bytes_wasted()) / static_cast<double>(bytes_allocated);
}

void Usage::Add(const Usage& more) {
  hits += more.hits;
  bytes_requested += more.bytes_requested;
  bytes_allocated += more.bytes_allocated;
  pingpong += more.pingpong;
}

std::vector<UsageRow> CallerUsage(const LifetimeTotals& totals, const Catalog& catalog,
                                  Allocator allocator, UsageScope scope) {
  std::vector<UsageRow> rows;
  std::map<std::pair<SiteId, UsageKind>, size_t> positions;
  for (OriginId id = 0; id < totals.by_origin.size(); ++id) {
    const OriginTotals& counts = totals.by_origin[id];
    const bool all = scope == UsageScope::kAll;
    const uint64_t hits = all ? counts.allocations : counts.outstanding();
    if (hits == 0 || catalog.origin(id).allocator() != allocator) continue;

    const Origin& origin = catalog.origin(id);
    const auto [at, added] = positions.try_emplace({origin.site, UsageKindOf(origin)}, rows.size());
    if (added) rows.push_back({.origin = id});
    rows[at->second].usage.Add({
        .hits = hits,
        .bytes_requested = hits * origin.bytes_requested,
        .bytes_allocated =
            counts.allocations * origin.bytes_allocated - (all ? 0 : counts.BytesFreed(origin)),
        .pingpong = all ? counts.pingpong : 0,
    });
  }
  return rows;
}

struct AddressUsage::State {
  UsageRow& RowOf(const Allocation& allocation, const Origin& origin) {
    if (allocation.origin >= kind_by_origin.size()) {
      kind_by_origin.resize(size_t{allocation.origin} + 1);
    }
    std::optional<size_t>& kind = kind_by_origin[allocation.origin];
    if (!kind) kind = kinds.try_emplace(UsageKindOf(origin), kinds.size()).first->second;
    auto& rows = origin.allocator() == Allocator::kSlab ? slab_rows : page_rows;
    return rows[{allocation.address, *kind}];
  }

  void Count(const Allocation& allocation, const Origin& origin, uint64_t bytes) {
    UsageRow& row = RowOf(allocation, origin);
    row.origin = allocation.origin;
    row.address = allocation.address;
    row.usage.Add({.hits = 1, .bytes_requested = origin.bytes_requested, .bytes_allocated = bytes});
  }

  std::map<UsageKind, size_t> kinds;
  std::vector<std::optional<size_t>> kind_by_origin;
  boost::unordered_flat_map<std::pair<uint64_t, size_t>, UsageRow> slab_rows, page_rows;
};

AddressUsage::AddressUsage(UsageScope scope) : scope_(scope), state_(std::make_unique<State>()) {}
AddressUsage::~AddressUsage() = default;

void AddressUsage::OnAllocate(const Allocation& allocation, const Origin& origin) {
  if (scope_ == UsageScope::kAll) state_->Count(allocation, origin, origin.bytes_allocated);
}

void AddressUsage::OnFree(const Allocation& allocation, const Origin& origin, const Free& free,
                          Portion portion) {
  if (scope_ == UsageScope::kAll && portion.last && !free.inferred() &&
      IsPingpong(allocation.cpu, free.cpu)) {
    ++state_->RowOf(allocation, origin).usage.pingpong;
  }
}

void AddressUsage::OnOutstanding(const Allocation& allocation, const Origin& origin,
                                 Portion portion) {
  if (scope_ == UsageScope::kOutstanding) state_->Count(allocation, origin, portion.bytes);
}

std::vector<UsageRow> AddressUsage::Rows(Allocator allocator) const {
  const auto& by_address = allocator == Allocator::kSlab ? state_->slab_rows : state_->page_rows;
  std::vector<UsageRow> rows;
  rows.reserve(by_address.size());
  for (const auto& [key, row] : by_address) rows.push_back(row);
  return rows;
}

void SortUsage(std::vector<UsageRow>& rows, std::span<const UsageKey> keys,
               const Catalog& catalog) {
  std::sort(rows.begin(), rows.end(), [&](const UsageRow& a, const UsageRow& b) {
    for (const UsageKey key : keys) {
      const std::strong_ordering order = CompareUsage(a, b, key, catalog);
      if (std::is_neq(order)) return std::is_gt(order);
    }
    return TiedUsageBefore(a, b, catalog);
  });
}

}  // namespace kmem
