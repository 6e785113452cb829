#pragma once

#include "kmem/analysis/census/incident.h"

namespace kmem {

// Fills `cause` and `reasons`, the one that decides first. The sheet must have been drawn.
void FindIncidentCause(Incident& incident);

}  // namespace kmem
