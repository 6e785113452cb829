#pragma once

#include <optional>
#include <string>

#include "kmem/analysis/census/incident.h"

namespace kmem {

// Names the flags of a kernel that printed only their number, if its release is known.
void NameOldGfpFlags(Incident& incident);

// "GFP_KERNEL|__GFP_ZERO", or the number if the bits have no names.
std::optional<std::string> IncidentGfpText(const Incident& incident);

// Whether the request could sleep and reclaim memory.
std::optional<bool> RequestCouldWait(const Incident& incident);

// The zones in rising order. A request may use those up to its own.
enum class ZoneRank : uint8_t { kDma, kDma32, kNormal, kHighMem, kMovable };
ZoneRank RankOfZone(const IncidentZone& zone);
ZoneRank HighestZoneOfRequest(const Incident& incident);
bool RequestIsMovable(const Incident& incident);
bool RequestIsUrgent(const Incident& incident);  // __GFP_HIGH

}  // namespace kmem
