#pragma once

#include <vector>

#include "kmem/cli/redact/tally.h"
#include "kmem/reader/capture.h"

namespace kmem {

// The notices that the new capture must hold, so that its reports doubt what the original's do.
// Each keeps its kind and loses its text, which may name files, tasks and addresses. Call it when
// all of the capture has been read.
std::vector<Notice> RedactNotices(Capture& capture, Tally& tally);

}  // namespace kmem
