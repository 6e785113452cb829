#pragma once

#include <string>
#include <string_view>

#include "kmem/format/facts.h"

// The content of a series member: each file as an edit of the same file of the snapshot before.
namespace kmem {

// `base` has no files for a member that stands alone.
std::string EncodeSeriesMember(const Snapshot& snapshot, const Snapshot& base);
// Leaves the time to the caller. Throws Error for what is malformed or passes a limit.
Snapshot DecodeSeriesMember(std::string_view content, const Snapshot& base);

}  // namespace kmem
