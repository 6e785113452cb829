#pragma once

#include <vector>

#include "kmem/analysis/census/incident.h"

namespace kmem {

// Settles the page size, and fills `sheet` from the report's figures.
void DrawIncidentSheet(Incident& incident);

std::vector<MemoryZone> ZonesOfIncident(const Incident& incident);

}  // namespace kmem
