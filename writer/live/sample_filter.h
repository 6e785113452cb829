#pragma once

#include <string>

#include "kmem/format/page_layout.h"
#include "kmem/format/sampling.h"
#include "kmem/writer/collector.h"

namespace kmem {

// A filter of the kernel's that keeps just the sample, for a slab or page event with these fields.
std::string SlabSampleFilter(const Sampling& sampling, bool allocates);
std::string PageSampleFilter(const Sampling& sampling, bool has_order, uint32_t pfn_bytes);

// The kernel cannot filter what the recorder puts together from probes. `layout` may be null.
bool ProbeEventIsInSample(const Sampling& sampling, const PageLayout* layout, const Schema& schema,
                          const NewEvent& event);

}  // namespace kmem
