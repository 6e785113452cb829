#pragma once

#include <vector>

#include "kmem/format/batch.h"
#include "kmem/format/facts.h"
#include "kmem/reader/capture.h"

namespace kmem {

// The piece of a capture that --time chooses, before any redaction.
struct TimeCut {
  TimeRange range;  // An end that leaves nothing out is open.
  Facts facts;
  std::vector<Batch> carried;  // What was outstanding at its start, if that is not the capture's.

  bool cuts_start() const { return range.first_ns != 0; }
  bool cuts_end() const { return range.last_ns != UINT64_MAX; }
};

// Throws Error if `range` lies outside the capture.
TimeCut CutByTime(Capture& capture, TimeRange range);

}  // namespace kmem
