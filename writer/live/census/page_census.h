#pragma once

#include <cstdint>

#include "kmem/writer/live/census/snapshot_files.h"

namespace kmem {

// Adds `kpageflags`, once `files` has zoneinfo, unless the zones span more than `most_frames`.
void AddPageCensus(SnapshotFiles& files, uint64_t most_frames);

}  // namespace kmem
