#pragma once

#include <span>

#include "kmem/writer/import/importers.h"
#include "kmem/writer/import/perf_command_line.h"
#include "kmem/writer/import/perf_events.h"

namespace kmem {

// Stores in the job's facts whose events a perf.data holds, and returns that with how they were
// taken. The command line tells most. perf 7.2 stores only its first word, and then the tasks and
// CPUs that the events were opened for must do.
PerfCommandLine DescribePerfScope(const ImportJob& job, std::span<const PerfEvent> events);

}  // namespace kmem
