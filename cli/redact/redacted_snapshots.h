#pragma once

#include "kmem/cli/redact/code_map.h"
#include "kmem/cli/redact/stand_ins.h"
#include "kmem/format/sink.h"
#include "kmem/reader/capture.h"

namespace kmem {

// Sends the snapshots that lie in `range`. Of the others it sends only what names caches and
// cgroups, since their counters would be set against events that are not there.
void SendRedactedSnapshots(Capture& capture, TimeRange range, StandIns& stand_ins, CodeMap& code,
                           Tally& tally, Sink& sink);

}  // namespace kmem
