#pragma once

#include "kmem/writer/import/importers.h"
#include "kmem/writer/import/trace_dat_header.h"

namespace kmem {

// Whether a ring buffer's "page" may be several pages, as from Linux 6.8 on.
bool MayHaveLargeSubBuffers(const Target& target);

// Sets the target's page size, given its release and architecture. What a trace.dat calls the page
// size is that of a sub-buffer, which `trace-cmd record --subbuf-size` or the kernel's
// buffer_subbuf_size_kb may have enlarged.
void InferTraceDatPageSize(const ImportJob& job, const TraceDatHeader& header);

}  // namespace kmem
