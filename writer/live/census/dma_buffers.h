#pragma once

#include "kmem/writer/live/census/snapshot_files.h"

namespace kmem {

// Adds `dma_buffers`, from debugfs or else from sysfs.
void AddDmaBuffers(SnapshotFiles& files);

}  // namespace kmem
