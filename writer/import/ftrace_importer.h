#pragma once

#include "kmem/writer/import/ftrace_survey.h"
#include "kmem/writer/import/importers.h"

namespace kmem {

// Imports the job's file, which must be the text itself and not a wrapper of it.
void ImportTraceLines(const ImportJob& job, const TraceHabits& habits);

}  // namespace kmem
