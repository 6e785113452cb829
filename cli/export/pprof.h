#pragma once

#include <string>
#include <vector>

#include "kmem/analysis/views/allocation_profile.h"

namespace kmem {

struct PprofOptions {
  GraphWeight shown_first = GraphWeight::kBytes;  // The file holds every weight that is known.
  bool lines = false;
  std::vector<Notice> notices;  // They become its comments, before those of the replay.
};

// The bytes of a perftools.profiles.Profile message. `frames` must have FrameDetail::kOffset.
std::string EncodePprof(const AllocationProfile& profile, const FrameTable& frames, Replay& replay,
                        const PprofOptions& options);

}  // namespace kmem
