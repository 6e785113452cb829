#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "kmem/format/chunk.h"
#include "kmem/format/padded_column.h"
#include "kmem/format/position_set.h"
#include "kmem/format/scratch_array.h"

namespace kmem {

void CheckChunkLimit(uint64_t count, size_t limit, const char* things);

// The columns of a chunk by number, and for those of lanes by lane. One that is absent is empty.
class ChunkColumns {
 public:
  explicit ChunkColumns(std::string_view bytes);

  std::string_view Bytes(ChunkColumn column, size_t lane = 0) const;
  ByteCursor Open(ChunkColumn column, const char* what, size_t lane = 0) const {
    return {Bytes(column, lane), what};
  }

 private:
  std::array<std::vector<std::string_view>, static_cast<size_t>(ChunkColumn::kFresh) + 1>
      by_number_;
};

// Events that follow each other in one lane, and what they have in common.
struct LaneRun {
  uint32_t cpu = 0;
  uint32_t task = 0;
  uint32_t user_stack = 0;
  uint32_t end = 0;  // The place after its last event.
};

// The events of a chunk, as arrays. They are kept by lane, because a processor can foresee one
// CPU's events, and not the mix of all.
//
// An event's *place* is its index among all events, lane after lane. Its *position* is that in
// replay order. Use one object for many chunks: fresh memory costs more than decoding.
class ChunkEvents {
 public:
  // `batch` has the chunk's tables. Throws Error for a malformed chunk.
  void Decode(const ChunkColumns& columns, const SchemaSet& schemas, const Batch& batch);

  size_t size() const { return size_; }
  ChunkExtent extent() const { return {size_, first_ns_, last_ns_}; }

  // By position.
  const uint32_t* places() const { return places_.data(); }

  // By place.
  const uint32_t* positions() const { return positions_.data(); }
  const uint32_t* shapes() const { return shapes_.data(); }
  const uint32_t* mentions() const { return mentions_.data(); }  // Indexes of addresses().
  const uint32_t* runs() const { return runs_.data(); }          // Indexes of contexts().

  // 0, and then each that the chunk spells out. They may repeat.
  std::span<const uint64_t> addresses() const { return {addresses_.data(), address_count_}; }
  // The places at which it spells them out, in replay order.
  std::span<const uint32_t> fresh_places() const {
    return {fresh_places_.data(), address_count_ - 1};
  }
  std::span<const LaneRun> contexts() const { return contexts_; }  // In the order of places.

  Event At(size_t position, uint64_t time_ns) const {
    const uint32_t place = places()[position];
    const LaneRun& context = contexts_[runs()[place]];
    return {time_ns,         addresses_.data()[mentions()[place]],
            shapes()[place], context.cpu,
            context.task,    context.user_stack};
  }

  // Only this tells each event's time. The chunk's bytes must still be there.
  void CopyAll(std::vector<Event>& events);

 private:
  struct Lane {
    uint32_t place = 0;  // The next, until all are merged.
    uint32_t end = 0;
  };

  struct Step {
    Lane* lane = nullptr;
    uint64_t ns = 0;
  };

  uint32_t DecodeRuns(ByteCursor in, uint32_t cpu, const Batch& batch, uint32_t place);
  void DecodeLane(const Lane& lane);
  void SpreadMentions(const Lane& lane, size_t count);
  void DecodeFresh(uint32_t first);
  void Merge();
  [[gnu::always_inline]] Step NextStep(const char*& next, uint64_t time_ns);
  Step StepOf(uint64_t number);  // Its lane is null if there is no such lane.
  Step LongStep(uint64_t number, uint64_t time_ns);
  void AddUpFresh();

  size_t size_ = 0;
  uint32_t address_count_ = 0;
  uint64_t first_ns_ = 0;
  uint64_t last_ns_ = 0;
  uint64_t passed_ns_ = 0;  // The clock has wrapped around if it is before this.
  PaddedColumn shape_column_{"a shape column"};
  PaddedColumn reuse_column_{"a reuse column"};
  PaddedColumn fresh_column_{"a fresh column"};
  PaddedColumn step_column_{"its step column"};
  std::string_view time_low_;
  std::array<Step, 256> short_steps_{};  // By the first byte, if that is all of a valid step.
  std::vector<Lane> lanes_;
  ScratchArray<uint32_t> places_;
  ScratchArray<uint32_t> positions_;
  ScratchArray<uint32_t> shapes_;
  ScratchArray<uint32_t> mentions_;
  ScratchArray<uint32_t> runs_;
  ScratchArray<uint64_t> addresses_;
  PositionSet fresh_positions_;
  ScratchArray<uint32_t> fresh_places_;  // By mention, until AddUpFresh sorts them.
  std::vector<LaneRun> contexts_;

  uint64_t shapes_with_address_ = 0;  // So many of the first have one; usually all.
  // By shape.
  std::vector<uint8_t> has_address_;
  std::vector<uint64_t> last_fresh_;
};

}  // namespace kmem
