#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <string_view>
#include <tuple>
#include <vector>

#include "kmem/format/chunk.h"
#include "kmem/format/padded_column.h"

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

// What a run of one lane's events has in common.
struct LaneContext {
  uint32_t cpu = 0;
  uint32_t task = 0;
  uint32_t user_stack = 0;
  uint32_t in_scope = 0;  // 1, unless the task is another.
};

// The events of a chunk. Use one object for many chunks: fresh memory costs more than decoding.
class ChunkEvents {
 public:
  // `batch` has the chunk's tables. It and the chunk's bytes must last until Visit returns.
  void Open(const ChunkColumns& columns, const SchemaSet& schemas, const Batch& batch);

  size_t size() const { return time_low_.size(); }
  size_t most_addresses() const { return most_fresh_; }  // Different ones.

  // Calls `visitor.Add(time_ns, address, shape, context)` for each event in turn, or throws Error.
  // `visitor.Number` turns an address into a Visitor::Address, and 0 into 0. It is asked only where
  // the chunk spells one out. This is a template so that the visitor's work joins the one loop.
  template <typename Visitor>
  [[gnu::noinline]] ChunkExtent Visit(Visitor visitor);

 private:
  struct LaneColumns {
    PaddedColumn shape{"a shape column"};
    PaddedColumn reuse{"a reuse column"};
    PaddedColumn fresh{"a fresh column"};
    ByteCursor context{{}, "a context column"};
  };

  // All that each event needs of its lane, in one cache line.
  struct alignas(64) Lane {
    LaneColumns* columns = nullptr;
    const char* shape = nullptr;
    const char* reuse = nullptr;
    const char* fresh = nullptr;
    // Its part of the list of addresses.
    uint32_t first_address = 0;
    uint32_t next_address = 0;
    int32_t run_left = 0;
    LaneContext context;
  };

  template <typename Address>
  struct AddressList {
    Address* Room(size_t count) {
      if (count > room)
        values = std::make_unique_for_overwrite<Address[]>(room = count + count / 4);
      return values.get();
    }

    std::unique_ptr<Address[]> values;
    size_t room = 0;
  };

  struct Step {
    Lane* lane = nullptr;
    uint64_t ns = 0;
  };

  template <typename Visitor>
  [[gnu::always_inline]] void VisitOne(Lane& lane, uint64_t time_ns, uint32_t shape,
                                       typename Visitor::Address* list, Visitor& visitor);
  void StartRun(Lane& lane) const;
  Step StepOf(uint64_t number);  // Its lane is null if there is no such lane.
  Step LongStep(uint64_t number, uint64_t time_ns);
  ChunkExtent Finish(const char* step, uint64_t last_ns) const;

  const Batch* batch_ = nullptr;
  uint64_t first_ns_ = 0;
  uint64_t passed_ns_ = 0;  // The clock has wrapped around if it is before this.
  int lane_bits_ = 0;
  std::string_view time_low_;
  PaddedColumn steps_{"its step column"};
  std::deque<LaneColumns> lane_columns_;
  std::vector<Lane> lanes_;
  std::array<Step, 256> short_steps_{};  // By the first byte, if that is all of a valid step.
  size_t most_fresh_ = 0;
  uint32_t address_count_ = 0;
  std::tuple<AddressList<uint32_t>, AddressList<uint64_t>> addresses_;
  uint64_t shapes_with_address_ = 0;  // So many of the first have one; usually all.
  // By shape.
  std::vector<uint8_t> has_address_;
  std::vector<uint64_t> last_fresh_;
};

template <typename Visitor>
inline void ChunkEvents::VisitOne(Lane& lane, uint64_t time_ns, uint32_t shape,
                                  typename Visitor::Address* list, Visitor& visitor) {
  const uint32_t at = lane.next_address++;
  // A third of all events may be frees of NULL, and on this path the visitor knows that early.
  if (*lane.reuse == kReuseZero) {
    ++lane.reuse;
    return visitor.Add(time_ns, list[at] = 0, shape, lane.context);
  }
  const uint64_t code = lane.columns->reuse.Mixed(lane.reuse);
  typename Visitor::Address address = 0;
  // Codes that are no distance wrap around, and fail this too.
  if (const uint64_t skipped = code - (kReuseZero + 1); skipped < at - lane.first_address)
      [[likely]] {
    address = list[at - 1 - skipped];
  } else if (code == kReuseFresh) {
    address = visitor.Number(last_fresh_[shape] += UnZigZag(lane.columns->fresh.Long(lane.fresh)));
  } else if (code != kReuseZero) {
    lane.columns->reuse.FailRange();
  }
  visitor.Add(time_ns, list[at] = address, shape, lane.context);
}

template <typename Visitor>
ChunkExtent ChunkEvents::Visit(Visitor visitor) {
  using Address = typename Visitor::Address;
  Address* const list = std::get<AddressList<Address>>(addresses_).Room(address_count_);
  const char* next_step = steps_.begin();
  uint64_t time_ns = first_ns_;
  for (const char low : time_low_) {
    Step step = short_steps_[static_cast<uint8_t>(*next_step)];
    if (step.lane != nullptr) [[likely]] {
      ++next_step;
    } else {
      step = LongStep(steps_.Short(next_step), time_ns);
    }
    time_ns += step.ns + static_cast<uint8_t>(low);
    Lane& lane = *step.lane;
    if (--lane.run_left < 0) [[unlikely]] {
      StartRun(lane);
    }
    const uint64_t shape = lane.columns->shape.Short(lane.shape);
    if (shape >= shapes_with_address_) [[unlikely]] {
      if (shape >= has_address_.size()) lane.columns->shape.FailRange();
      if (has_address_[static_cast<size_t>(shape)] == 0) {
        visitor.Add(time_ns, 0, static_cast<uint32_t>(shape), lane.context);
        continue;
      }
    }
    VisitOne(lane, time_ns, static_cast<uint32_t>(shape), list, visitor);
  }
  return Finish(next_step, time_ns);
}

}  // namespace kmem
