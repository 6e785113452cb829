#include "kmem/analysis/census/incident_zones.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/analysis/census/incident_gfp.h"
#include "kmem/analysis/census/log_scanner.h"

namespace kmem {
namespace {

bool NodeListHas(std::string_view list, uint32_t node) {
  for (LogScanner in(list); const std::optional<uint64_t> first = in.Number(); in.Take(',')) {
    const uint64_t last = in.Take('-') ? in.Number().value_or(*first) : *first;
    if (node >= *first && node <= last) return true;
  }
  return list.empty();
}

// lowmem_reserve[] has an entry for each zone that the kernel was built with, and the log does not
// say which those are. But a zone's own entries are 0 up to its own index.
uint64_t ReservePages(const IncidentZone& zone, const IncidentZone& highest) {
  const std::vector<uint64_t>& own = highest.reserve_pages;
  const auto count = static_cast<size_t>(
      std::find_if(own.begin(), own.end(), [](uint64_t pages) { return pages != 0; }) -
      own.begin());
  uint64_t most = 0;
  for (size_t i = 0; i < std::min(count, zone.reserve_pages.size()); ++i) {
    most = std::max(most, zone.reserve_pages[i]);
  }
  return most;
}

}  // namespace

std::string RequestZone::Label() const {
  return zone->node ? fmt::format("Node {} {}", *zone->node, zone->name) : zone->name;
}

std::vector<RequestZone> ZonesOpenToRequest(const Incident& incident) {
  using enum LogFigure;
  // A request that cannot wait may leave its cpuset.
  const bool hurried = RequestCouldWait(incident) == false;
  // A kernel that lacks the zone that was asked for takes Normal.
  ZoneRank limit = HighestZoneOfRequest(incident);
  const auto is_limit = [&](const IncidentZone& zone) { return RankOfZone(zone) == limit; };
  if (limit < ZoneRank::kNormal &&
      std::none_of(incident.zones.begin(), incident.zones.end(), is_limit)) {
    limit = ZoneRank::kNormal;
  }

  std::vector<RequestZone> open;
  const IncidentZone* highest = nullptr;
  for (const IncidentZone& zone : incident.zones) {
    if (RankOfZone(zone) > limit || !zone.bytes.Has(kFree, kMin, kHigh)) continue;
    if (zone.node && !hurried && !NodeListHas(incident.allowed_nodes, *zone.node)) continue;
    if (highest == nullptr || RankOfZone(zone) > RankOfZone(*highest)) highest = &zone;
    open.push_back({.zone = &zone});
  }
  const auto order = static_cast<size_t>(std::max(incident.order.value_or(0), 0));
  for (RequestZone& each : open) {
    const IncidentZone& zone = *each.zone;
    const uint64_t reserve = incident.Bytes(ReservePages(zone, *highest));
    const uint64_t min = zone.bytes.Sum(kMin);
    each.free_bytes =
        Excess(zone.bytes.Sum(kFree), RequestIsMovable(incident) ? 0 : zone.bytes.Sum(kFreeCma));
    // GFP_ATOMIC may take the watermark down by a half, and then by a quarter.
    each.floor_bytes = CappedSum(hurried && RequestIsUrgent(incident) ? min / 8 * 3 : min, reserve);
    each.low_bytes = CappedSum(zone.bytes.Sum(kLow), reserve);
    each.ample_bytes = CappedSum(zone.bytes.Sum(kHigh), reserve);
    for (size_t i = order; i < zone.free_blocks.size(); ++i) {
      if ((zone.set_aside_orders >> i & 1) != 0) continue;
      const uint64_t pages = CappedProduct(zone.free_blocks[i], uint64_t{1} << i);
      each.fitting_bytes = CappedSum(each.fitting_bytes, incident.Bytes(pages));
    }
  }
  return open;
}

}  // namespace kmem
