#include "kmem/analysis/lifetimes/blind_spots.h"

#include <algorithm>

#include "kmem/analysis/lifetimes/kmem_event.h"

namespace kmem {

std::vector<UnseenCalls> BlindSpotsOf(const Facts& facts, const SchemaSet& schemas,
                                      const std::optional<PageLayout>& page_layout) {
  const std::vector<BlindSpot>& stored = facts.recording.blind_spots;
  std::vector<UnseenCalls> all;
  for (const ProbeEventInfo& info : kProbeEvents) {
    const Effect effect = *EffectOf(RoleOfEventName(info.schema_name));
    if (effect.kind == Kind::kVmalloc && KnowsAreasByRanges(schemas)) continue;
    UnseenCalls unseen{info.event, effect.kind, !effect.allocates};
    const auto told = std::find_if(stored.begin(), stored.end(),
                                   [&](const BlindSpot& spot) { return spot.name == info.name(); });
    const auto schema =
        std::find_if(schemas.all().begin(), schemas.all().end(),
                     [&](const Schema& one) { return one.name == info.schema_name; });
    if (schema == schemas.all().end()) {
      unseen.reason = told != stored.end()
                          ? told->reason
                          : "they were not recorded; `kmem-archive record` follows them";
    } else if (schema->FieldIndex("page") && !page_layout) {
      unseen.reason = "their pages have no pfn without the page layout; give --page-layout";
    } else if (told != stored.end()) {
      unseen.reason = told->reason;
      unseen.missed = told->missed;
    } else {
      continue;
    }
    all.push_back(std::move(unseen));
  }
  return all;
}

}  // namespace kmem
