#pragma once

#include <map>
#include <string>

#include "kmem/writer/live/census/snapshot_files.h"

namespace kmem {

// What SLUB says of its caches in /sys/kernel/slab.
class SlabFolder {
 public:
  // Reads the folder, and with `with_flags` adds `slab_reclaimable`, which takes a file per cache.
  SlabFolder(SnapshotFiles& files, bool with_flags);

  // Adds `slab_aliases`, once `files` has slabinfo.
  void AddAliases(SnapshotFiles& files);

 private:
  bool listed_ = false;
  // A cache that can be merged is a folder such as ":0000192", with a link for each of its names.
  std::map<std::string, std::string> links_;
};

}  // namespace kmem
