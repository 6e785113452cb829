#pragma once

#include <span>

#include "kmem/reader/capture.h"
#include "kmem/reader/member_store.h"

namespace kmem {

struct ChunkLocation {
  MemberStore* store;
  Member* member;
};

// Visits the chunks in order, whatever the number of threads that decode them. One that does not
// decode is marked as damaged and left out.
void ReplayChunks(std::span<const ChunkLocation> chunks, const SchemaSet& schemas, unsigned threads,
                  const Capture::SieveMaker& make_sieve, const Capture::SievedBatchVisitor& visit);

}  // namespace kmem
