#pragma once

#include <optional>

#include "kmem/reader/capture.h"

namespace kmem {

// A recorder that has fallen behind copies /proc when it rotates, long after the events at which it
// cuts. Gives the notice `late_snapshots` if the copies stand for another time than the events do.
// A capture that was made from such segments has that notice among its own.
std::optional<Notice> LateSnapshots(Capture& capture);

}  // namespace kmem
