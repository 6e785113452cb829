#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/batch.h"

namespace kmem {

// The columns of a chunk, as spec/FORMAT.md numbers them. Those from kShape on come once for each
// lane, that is, for each CPU: one CPU's events repeat in a way that the mix of all does not.
enum class ChunkColumn : uint8_t {
  kHead = 1,
  kStrings,
  kStacks,
  kTasks,
  kShapes,
  kTimeLow,
  kStep,
  kShape,
  kContext,
  kReuse,
  kFresh,
};

// Codes of the reuse column. Any higher one is kReuseZero + the distance back in the lane.
inline constexpr uint64_t kReuseFresh = 0;
inline constexpr uint64_t kReuseZero = 1;

// The step column shares its 64 bits with the lane, which bounds the time that a chunk can span.
inline constexpr uint64_t kChunkSpanNs = uint64_t{1} << 54;

// The content of a chunk, in pieces that compress best apart. `batch` must be in time order, not
// empty, and within the limits, as a Collector's are.
std::vector<std::string> EncodeChunk(const Batch& batch, const SchemaSet& schemas);

// Replaces `batch`. Throws Error for malformed bytes, so every index in a batch can be trusted.
void DecodeChunk(std::string_view bytes, const SchemaSet& schemas, Batch& batch);

// What a chunk's name states.
struct ChunkExtent {
  uint64_t events = 0;
  uint64_t first_ns = 0;
  uint64_t last_ns = 0;

  bool operator==(const ChunkExtent&) const = default;
};

class ChunkEvents;

// What a sieve made of the events that it did not keep.
struct SieveFindings {
  virtual ~SieveFindings() = default;
};

// Sees the events of a chunk on the thread that decodes it, and keeps some. The rest never reach
// a batch.
class EventSieve {
 public:
  virtual ~EventSieve() = default;

  // `batch` has the chunk's tables, and gets the events that are kept. False leaves it whole.
  virtual bool Sift(const ChunkEvents& events, Batch& batch) = 0;
  // Of the last chunk; null if that was left whole.
  virtual std::unique_ptr<SieveFindings> TakeFindings() = 0;
};

// As above, but it also throws unless the chunk is as `stated`. With a sieve, the batch has only
// the events that it kept. `events` is only room to work in.
void DecodeChunk(std::string_view bytes, const SchemaSet& schemas, const ChunkExtent& stated,
                 ChunkEvents& events, EventSieve* sieve, Batch& batch);

}  // namespace kmem
