#pragma once

#include <cstddef>

#include "kmem/cli/redact/keep.h"
#include "kmem/cli/redact/tally.h"
#include "kmem/format/sink.h"
#include "kmem/reader/capture.h"

namespace kmem {

struct RedactionResult {
  Tally tally;
  size_t unnamed_addresses = 0;  // Of code. Nothing can name them afterwards.
};

// Sends `sink` a capture that may be shown in public, and does not finish it. It is built anew
// from what is known to be safe: no member of the original is copied. docs/sharing.md has the
// rules.
RedactionResult Redact(Capture& capture, TimeRange range, const Keep& keep, Sink& sink);

}  // namespace kmem
