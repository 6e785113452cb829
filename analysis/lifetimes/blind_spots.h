#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/lifetimes/kind.h"
#include "kmem/format/facts.h"
#include "kmem/format/page_layout.h"
#include "kmem/format/probe_event.h"
#include "kmem/format/schema.h"

namespace kmem {

// Calls that fire no tracepoint, and that a capture lacks.
struct UnseenCalls {
  ProbeEvent event = ProbeEvent::kVmalloc;
  Kind kind = Kind::kSlab;
  bool hides_frees = false;  // Memory seems outstanding that is not. Otherwise some is not shown.
  std::string reason;        // "cause; remedy"
  // Set if they were followed, but for this many calls or objects.
  std::optional<uint64_t> missed;
};

// In the order of ProbeEvent, whichever kinds were recorded. An import has them all.
std::vector<UnseenCalls> BlindSpotsOf(const Facts& facts, const SchemaSet& schemas,
                                      const std::optional<PageLayout>& page_layout);

}  // namespace kmem
