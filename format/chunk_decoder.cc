#include <fmt/core.h>

#include <array>
#include <bit>
#include <boost/unordered/unordered_flat_map.hpp>
#include <memory>
#include <utility>

#include "kmem/format/bytes.h"
#include "kmem/format/chunk.h"
#include "kmem/format/error.h"
#include "kmem/format/limits.h"

namespace kmem {
namespace {

void CheckChunkLimit(uint64_t count, size_t limit, const char* things) {
  if (count > limit) throw Error(fmt::format("it passes the limit of {} {}", limit, things));
}

// The columns of a chunk by number, and for those of lanes by lane. One that is absent is empty.
class ChunkColumns {
 public:
  explicit ChunkColumns(std::string_view bytes) {
    ByteCursor in(bytes, "its list of columns");
    while (!in.empty()) {
      const uint64_t number = in.Varint();
      const std::string_view column = in.Sized();
      if (number >= by_number_.size()) continue;
      std::vector<std::string_view>& lanes = by_number_.at(static_cast<size_t>(number));
      lanes.push_back(column);
      CheckChunkLimit(lanes.size(), limits::kCpus + 1, "lanes");
    }
  }

  ByteCursor Open(ChunkColumn column, const char* what, size_t lane = 0) const {
    const std::vector<std::string_view>& lanes = by_number_.at(static_cast<size_t>(column));
    return {lane < lanes.size() ? lanes[lane] : std::string_view(), what};
  }

 private:
  std::array<std::vector<std::string_view>, static_cast<size_t>(ChunkColumn::kFresh) + 1>
      by_number_;
};

void DecodeStrings(ByteCursor in, Batch& batch) {
  while (!in.empty()) {
    batch.strings.emplace_back(in.Sized());
    CheckChunkLimit(batch.strings.size(), limits::kChunkEvents, "strings");
  }
}

void DecodeStacks(ByteCursor in, Batch& batch) {
  uint64_t innermost = 0;
  while (!in.empty()) {
    const uint64_t depth = in.Varint();
    CheckChunkLimit(depth, limits::kStackDepth, "frames in a stack");
    CheckChunkLimit(batch.frames.size() + depth, limits::kChunkValues, "frames");
    CheckChunkLimit(batch.stacks.size(), limits::kChunkEvents, "stacks");
    batch.stacks.push_back(
        {static_cast<uint32_t>(batch.frames.size()), static_cast<uint32_t>(depth)});
    uint64_t frame = innermost;
    for (uint64_t i = 0; i < depth; ++i) {
      frame += UnZigZag(in.Varint());
      batch.frames.push_back(frame);
      if (i == 0) innermost = frame;
    }
  }
}

int32_t TaskIdOf(uint64_t bits) {
  if (!std::in_range<int32_t>(static_cast<int64_t>(bits))) {
    throw Error("its task table holds a number that is out of range");
  }
  return static_cast<int32_t>(bits);
}

void DecodeTasks(ByteCursor in, Batch& batch) {
  uint64_t pid = 0;
  while (!in.empty()) {
    pid += UnZigZag(in.Varint());
    const uint64_t tid = pid + UnZigZag(in.Varint());
    batch.tasks.push_back({TaskIdOf(pid), TaskIdOf(tid), (in.Varint() & 1) != 0});
    CheckChunkLimit(batch.tasks.size(), limits::kChunkEvents, "tasks");
  }
}

void CheckStringValue(const Field& field, uint64_t value, const Batch& batch) {
  if (value >= batch.strings.size()) throw Error("a field refers to a string that is not there");
  const bool is_array =
      field.kind == FieldKind::kUnsignedArray || field.kind == FieldKind::kSignedArray;
  if (is_array && batch.strings[static_cast<size_t>(value)].size() % 8 != 0) {
    throw Error("an array does not hold whole elements");
  }
}

void DecodeShapes(ByteCursor in, const SchemaSet& schemas, Batch& batch) {
  boost::unordered_flat_map<SchemaId, uint32_t> previous_values;
  uint64_t stack = 0;
  while (!in.empty()) {
    const Schema* schema = schemas.Find(in.Index(limits::kSchemas));
    if (schema == nullptr) throw Error("the schema of one of its events is missing");
    stack += UnZigZag(in.Varint());
    if (stack >= batch.stacks.size()) throw Error("a shape refers to a stack that is not there");
    const auto first = static_cast<uint32_t>(batch.values.size());
    CheckChunkLimit(first + schema->fields.size(), limits::kChunkValues, "field values");
    batch.shapes.push_back({schema->id, static_cast<uint32_t>(stack), first});
    CheckChunkLimit(batch.shapes.size(), limits::kChunkEvents, "shapes");

    // The first shape of a schema is its own predecessor, whose values are still 0.
    batch.values.resize(first + schema->fields.size());
    uint32_t& previous = previous_values.try_emplace(schema->id, first).first->second;
    for (uint32_t i = 0; i < schema->fields.size(); ++i) {
      if (i == schema->address_field) continue;
      const uint64_t value = batch.values[previous + i] + UnZigZag(in.Varint());
      if (!schema->fields[i].is_integer()) CheckStringValue(schema->fields[i], value, batch);
      batch.values[first + i] = value;
    }
    previous = first;
  }
}

struct ShapeAddress {
  uint64_t last_fresh = 0;
  bool present = false;
};

class LaneDecoder {
 public:
  LaneDecoder(const ChunkColumns& columns, size_t lane, uint32_t cpu)
      : cpu_(cpu),
        shape_(columns.Open(ChunkColumn::kShape, "a shape column", lane)),
        context_(columns.Open(ChunkColumn::kContext, "a context column", lane)),
        reuse_(columns.Open(ChunkColumn::kReuse, "a reuse column", lane)),
        fresh_(columns.Open(ChunkColumn::kFresh, "a fresh column", lane)),
        addresses_(std::make_unique_for_overwrite<uint64_t[]>(
            std::min(reuse_.remaining(), limits::kChunkEvents))) {}

  // Fills in all of the event but its time.
  void Next(const Batch& batch, std::span<ShapeAddress> shapes, Event& event) {
    if (run_left_ == 0) [[unlikely]] {
      run_left_ = context_.Index(limits::kChunkEvents) + 1;
      task_ = context_.Index(batch.tasks.size());
      user_stack_ = context_.Index(batch.stacks.size());
    }
    --run_left_;
    const uint32_t shape = shape_.Index(shapes.size());
    event.address = shapes[shape].present ? NextAddress(shapes[shape]) : 0;
    event.shape = shape;
    event.cpu = cpu_;
    event.task = task_;
    event.user_stack = user_stack_;
  }

  bool finished() const {
    return run_left_ == 0 && shape_.empty() && context_.empty() && reuse_.empty() && fresh_.empty();
  }

 private:
  uint64_t NextAddress(ShapeAddress& shape) {
    const uint32_t code = reuse_.Index(address_count_ + kReuseZero + 1);
    uint64_t address = 0;
    if (code > kReuseZero) {
      address = addresses_[address_count_ - (code - kReuseZero)];
    } else if (code == kReuseFresh) {
      address = shape.last_fresh += UnZigZag(fresh_.Varint());
    }
    addresses_[address_count_++] = address;
    return address;
  }

  uint32_t cpu_;
  uint32_t run_left_ = 0;
  uint32_t task_ = 0;
  uint32_t user_stack_ = 0;
  ByteCursor shape_;
  ByteCursor context_;
  ByteCursor reuse_;
  ByteCursor fresh_;
  std::unique_ptr<uint64_t[]> addresses_;  // Each takes a byte of the reuse column, so all fit.
  size_t address_count_ = 0;
};

// Kept apart from its caller, whose variables would push those of its loop out of registers.
[[gnu::noinline]] void DecodeEvents(const ChunkColumns& columns, const SchemaSet& schemas,
                                    Batch& batch) {
  ByteCursor head = columns.Open(ChunkColumn::kHead, "its head");
  const uint64_t count = head.Varint();
  CheckChunkLimit(count, limits::kChunkEvents, "events");
  const uint64_t first_ns = head.Varint();
  const uint32_t lane_count = head.Index(limits::kCpus + 2);
  const ByteCursor time_low = columns.Open(ChunkColumn::kTimeLow, "its time column");
  if (count == 0 || lane_count == 0 || time_low.remaining() != count) {
    throw Error("its head does not match its columns");
  }
  std::vector<LaneDecoder> lanes;
  for (size_t i = 0; i < lane_count; ++i) {
    const uint64_t cpu = head.Varint();
    if (cpu != kUnknownCpu) CheckChunkLimit(cpu, limits::kCpus - 1, "on CPU numbers");
    lanes.emplace_back(columns, i, static_cast<uint32_t>(cpu));
  }
  std::vector<ShapeAddress> shapes;
  shapes.reserve(batch.shapes.size());
  for (const Shape& shape : batch.shapes) {
    shapes.push_back({.present = schemas.Find(shape.schema)->address_field.has_value()});
  }

  const auto lane_bits = std::bit_width(lane_count - 1);
  const uint64_t lane_mask = (uint64_t{1} << lane_bits) - 1;
  ByteCursor steps = columns.Open(ChunkColumn::kStep, "its step column");
  batch.events.resize(static_cast<size_t>(count));
  uint64_t time_ns = first_ns;
  const char* low = time_low.rest().data();
  const std::span<LaneDecoder> all_lanes = lanes;
  const std::span<ShapeAddress> all_shapes = shapes;
  for (Event& event : batch.events) {
    const uint64_t step = steps.Varint();
    const uint64_t high = step >> lane_bits;
    const auto lane = static_cast<size_t>(step & lane_mask);
    if (lane >= lane_count || high >= kChunkSpanNs >> 8 ||
        __builtin_add_overflow(time_ns, high << 8 | static_cast<uint8_t>(*low++), &time_ns)) {
      throw Error("its step column holds a number that is out of range");
    }
    event.time_ns = time_ns;
    all_lanes[lane].Next(batch, all_shapes, event);
  }
  if (batch.events.front().time_ns != first_ns) throw Error("its head does not match its columns");
  bool finished = steps.empty();
  for (const LaneDecoder& lane : lanes) finished = finished && lane.finished();
  if (!finished) throw Error("its columns hold more than its events");
}

}  // namespace

void DecodeChunk(std::string_view bytes, const SchemaSet& schemas, Batch& batch) {
  // The old events are overwritten in place, which saves clearing megabytes for each chunk.
  std::vector<Event> events = std::move(batch.events);
  batch.Clear();
  batch.events = std::move(events);

  const ChunkColumns columns(bytes);
  DecodeStrings(columns.Open(ChunkColumn::kStrings, "its string table"), batch);
  DecodeStacks(columns.Open(ChunkColumn::kStacks, "its stack table"), batch);
  DecodeTasks(columns.Open(ChunkColumn::kTasks, "its task table"), batch);
  DecodeShapes(columns.Open(ChunkColumn::kShapes, "its shape table"), schemas, batch);
  DecodeEvents(columns, schemas, batch);
}

}  // namespace kmem
