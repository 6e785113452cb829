#include <algorithm>
#include <bit>
#include <boost/unordered/unordered_flat_map.hpp>
#include <utility>

#include "kmem/format/bytes.h"
#include "kmem/format/chunk.h"
#include "kmem/format/error.h"
#include "kmem/format/limits.h"

namespace kmem {
namespace {

void AppendColumn(std::string& out, ChunkColumn column, std::string_view bytes) {
  AppendVarint(out, static_cast<uint64_t>(column));
  AppendSized(out, bytes);
}

const Schema& SchemaToEncode(const SchemaSet& schemas, SchemaId id) {
  const Schema* schema = schemas.Find(id);
  if (schema == nullptr) throw Error("an event was written before its schema");
  return *schema;
}

std::string EncodeStrings(const Batch& batch) {
  std::string out;
  for (const std::string& text : batch.strings) AppendSized(out, text);
  return out;
}

std::string EncodeStacks(const Batch& batch) {
  std::string out;
  uint64_t innermost = 0;
  for (uint32_t i = 1; i < batch.stacks.size(); ++i) {
    const std::span<const uint64_t> stack = batch.Stack(i);
    AppendVarint(out, stack.size());
    uint64_t previous = innermost;
    for (const uint64_t frame : stack) {
      AppendVarint(out, ZigZag(frame - std::exchange(previous, frame)));
    }
    if (!stack.empty()) innermost = stack.front();
  }
  return out;
}

std::string EncodeTasks(const Batch& batch) {
  std::string out;
  int64_t previous_pid = 0;
  for (const Task& task : batch.tasks) {
    AppendVarint(out, ZigZag(task.pid - std::exchange(previous_pid, task.pid)));
    AppendVarint(out, ZigZag(int64_t{task.tid} - task.pid));
    AppendVarint(out, task.other ? 1 : 0);
  }
  return out;
}

std::string EncodeShapes(const Batch& batch, const SchemaSet& schemas) {
  std::string out;
  boost::unordered_flat_map<SchemaId, const Shape*> previous_of_schema;
  uint64_t previous_stack = 0;
  for (const Shape& shape : batch.shapes) {
    const Schema& schema = SchemaToEncode(schemas, shape.schema);
    AppendVarint(out, shape.schema);
    AppendVarint(out,
                 ZigZag(shape.kernel_stack - std::exchange(previous_stack, shape.kernel_stack)));
    const Shape* previous = std::exchange(previous_of_schema[shape.schema], &shape);
    for (uint32_t field = 0; field < schema.fields.size(); ++field) {
      if (field == schema.address_field) continue;
      const uint64_t base = previous != nullptr ? batch.Value(*previous, field) : 0;
      AppendVarint(out, ZigZag(batch.Value(shape, field) - base));
    }
  }
  return out;
}

// A column that grows by one number for each event. std::string costs a call for each byte.
class GrowingColumn {
 public:
  [[gnu::always_inline]] void Add(uint64_t value) {
    constexpr size_t kLongestVarint = 10;
    if (bytes_.size() - used_ < kLongestVarint) [[unlikely]] {
      bytes_.resize(2 * used_ + kLongestVarint);
    }
    char* const start = bytes_.data() + used_;
    char* at = start;
    for (; value >= 0x80; value >>= 7) *at++ = static_cast<char>(value | 0x80);
    *at++ = static_cast<char>(value);
    used_ += static_cast<size_t>(at - start);
  }

  std::string_view bytes() const { return {bytes_.data(), used_}; }

 private:
  std::string bytes_;
  size_t used_ = 0;
};

struct LaneEncoder {
  GrowingColumn shape;
  GrowingColumn context;
  GrowingColumn reuse;
  GrowingColumn fresh;
  uint32_t addresses = 0;
  uint32_t run_length = 0;
  uint32_t run_task = 0;
  uint32_t run_stack = 0;

  void EndRun() {
    if (run_length == 0) return;
    context.Add(std::exchange(run_length, 0) - 1);
    context.Add(run_task);
    context.Add(run_stack);
  }

  void AddContext(const Event& event) {
    if (event.task != run_task || event.user_stack != run_stack) EndRun();
    run_task = event.task;
    run_stack = event.user_stack;
    ++run_length;
  }
};

// Writes each address as the distance back to its last use, or else as a difference.
class AddressEncoder {
 public:
  AddressEncoder(const Batch& batch, const SchemaSet& schemas)
      : last_uses_(std::bit_ceil(std::clamp<size_t>(batch.events.size(), 2, kMostSlots))),
        shift_(64 - std::countr_zero(last_uses_.size())) {
    for (const Shape& shape : batch.shapes) {
      shapes_.push_back({SchemaToEncode(schemas, shape.schema).address_field.has_value()});
    }
  }

  void Add(const Event& event, uint32_t lane_index, LaneEncoder& lane) {
    ShapeState& shape = shapes_[event.shape];
    if (!shape.has_address) return;
    const uint32_t position = lane.addresses++;
    if (event.address == 0) return lane.reuse.Add(kReuseZero);

    LastUse& last = last_uses_[(event.address * 0x9e3779b97f4a7c15) >> shift_];
    if (last.address == event.address && last.lane == lane_index) {
      lane.reuse.Add(kReuseZero + position - last.position);
    } else {
      lane.reuse.Add(kReuseFresh);
      lane.fresh.Add(ZigZag(event.address - shape.last_fresh));
      shape.last_fresh = event.address;
    }
    last = {event.address, lane_index, position};
  }

 private:
  static constexpr size_t kMostSlots = size_t{1} << 16;

  struct ShapeState {
    bool has_address = false;
    uint64_t last_fresh = 0;
  };
  struct LastUse {
    uint64_t address = 0;
    uint32_t lane = 0;
    uint32_t position = 0;
  };

  std::vector<ShapeState> shapes_;
  std::vector<LastUse> last_uses_;  // A cache: forgetting a use costs only a few bytes.
  int shift_;
};

// Finds the lane of a CPU. The unknown CPU wraps around to slot 0.
class LaneIndex {
 public:
  explicit LaneIndex(const Batch& batch) {
    for (const Event& event : batch.events) {
      const uint32_t slot = event.cpu + 1;
      if (slot > limits::kCpus) throw Error("an event's CPU number passes the limit");
      if (slot >= lane_by_slot_.size()) lane_by_slot_.resize(slot + 1, kNone);
      if (lane_by_slot_[slot] != kNone) continue;
      lane_by_slot_[slot] = static_cast<uint32_t>(cpus_.size());
      cpus_.push_back(event.cpu);
    }
  }

  uint32_t Of(uint32_t cpu) const { return lane_by_slot_[static_cast<uint32_t>(cpu + 1)]; }
  const std::vector<uint32_t>& cpus() const { return cpus_; }

 private:
  static constexpr uint32_t kNone = UINT32_MAX;
  std::vector<uint32_t> lane_by_slot_;
  std::vector<uint32_t> cpus_;
};

}  // namespace

std::vector<std::string> EncodeChunk(const Batch& batch, const SchemaSet& schemas) {
  const LaneIndex lane_index(batch);
  std::vector<LaneEncoder> lanes(lane_index.cpus().size());
  const auto lane_bits = std::bit_width(lanes.size() - 1);
  AddressEncoder addresses(batch, schemas);
  std::string time_low(batch.events.size(), 0);
  char* next_low = time_low.data();
  GrowingColumn step;
  uint64_t time_ns = batch.events.front().time_ns;
  for (const Event& event : batch.events) {
    const uint64_t delta = event.time_ns - std::exchange(time_ns, event.time_ns);
    if (delta >= kChunkSpanNs) throw Error("a batch of events is not in time order");
    const uint32_t index = lane_index.Of(event.cpu);
    LaneEncoder& lane = lanes[index];
    *next_low++ = static_cast<char>(delta);
    step.Add((delta >> 8) << lane_bits | index);
    lane.shape.Add(event.shape);
    lane.AddContext(event);
    addresses.Add(event, index, lane);
  }
  for (LaneEncoder& lane : lanes) lane.EndRun();

  std::string head;
  AppendVarint(head, batch.events.size());
  AppendVarint(head, batch.events.front().time_ns);
  AppendVarint(head, lanes.size());
  for (const uint32_t cpu : lane_index.cpus()) AppendVarint(head, cpu);

  std::vector<std::string> pieces(1);
  AppendColumn(pieces.back(), ChunkColumn::kHead, head);
  AppendColumn(pieces.back(), ChunkColumn::kStrings, EncodeStrings(batch));
  AppendColumn(pieces.back(), ChunkColumn::kStacks, EncodeStacks(batch));
  AppendColumn(pieces.emplace_back(), ChunkColumn::kTasks, EncodeTasks(batch));
  AppendColumn(pieces.back(), ChunkColumn::kShapes, EncodeShapes(batch, schemas));
  AppendColumn(pieces.emplace_back(), ChunkColumn::kTimeLow, time_low);
  AppendColumn(pieces.emplace_back(), ChunkColumn::kStep, step.bytes());
  for (const auto& [number, column] : {std::pair{ChunkColumn::kShape, &LaneEncoder::shape},
                                       {ChunkColumn::kContext, &LaneEncoder::context},
                                       {ChunkColumn::kReuse, &LaneEncoder::reuse},
                                       {ChunkColumn::kFresh, &LaneEncoder::fresh}}) {
    pieces.emplace_back();
    for (const LaneEncoder& lane : lanes) {
      AppendColumn(pieces.back(), number, (lane.*column).bytes());
    }
  }
  return pieces;
}

}  // namespace kmem
