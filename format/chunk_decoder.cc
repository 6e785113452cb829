#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <boost/unordered/unordered_flat_map.hpp>
#include <deque>
#include <functional>
#include <memory>
#include <utility>

#include "kmem/format/bytes.h"
#include "kmem/format/chunk.h"
#include "kmem/format/error.h"
#include "kmem/format/limits.h"
#include "kmem/format/padded_column.h"
#include "kmem/format/prefetch.h"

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
  PaddedColumn Padded(ChunkColumn column, const char* what, size_t lane = 0) const {
    return {Open(column, what, lane).rest(), what};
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

// The columns of one lane, and room for its addresses.
struct LaneColumns {
  LaneColumns(const ChunkColumns& columns, size_t lane)
      : shape(columns.Padded(ChunkColumn::kShape, "a shape column", lane)),
        reuse(columns.Padded(ChunkColumn::kReuse, "a reuse column", lane)),
        fresh(columns.Padded(ChunkColumn::kFresh, "a fresh column", lane)),
        context(columns.Open(ChunkColumn::kContext, "a context column", lane)),
        // Each takes a byte of the reuse column, so all fit.
        addresses(std::make_unique_for_overwrite<uint64_t[]>(
            std::min(static_cast<size_t>(reuse.end() - reuse.begin()), limits::kChunkEvents))) {}

  PaddedColumn shape;
  PaddedColumn reuse;
  PaddedColumn fresh;
  ByteCursor context;
  std::unique_ptr<uint64_t[]> addresses;
};

// By shape.
struct ShapeAddresses {
  std::span<const uint8_t> present;
  uint64_t* last_fresh;
  EventSieve* sieve;  // If it is there, events get its numbers in place of addresses.
};

// All that each event needs of its lane, in one cache line.
class alignas(64) LaneDecoder {
 public:
  LaneDecoder(LaneColumns& columns, uint32_t cpu)
      : columns_(&columns),
        shape_(columns.shape.begin()),
        reuse_(columns.reuse.begin()),
        fresh_(columns.fresh.begin()),
        addresses_(columns.addresses.get()),
        cpu_(cpu) {}

  // Fills in all of the event but its time.
  [[gnu::always_inline]] void Next(const Batch& batch, ShapeAddresses shapes, Event& event) {
    if (--run_left_ < 0) [[unlikely]] {
      StartRun(batch);
    }
    const uint64_t shape = columns_->shape.Short(shape_);
    if (shape >= shapes.present.size()) columns_->shape.FailRange();
    event.shape = static_cast<uint32_t>(shape);
    event.address =
        shapes.present[event.shape] != 0 ? NextAddress(shapes.last_fresh[shape], shapes.sieve) : 0;
    event.cpu = cpu_;
    event.task = task_;
    event.user_stack = user_stack_;
  }

  bool finished() const {
    return run_left_ == 0 && columns_->context.empty() && shape_ == columns_->shape.end() &&
           reuse_ == columns_->reuse.end() && fresh_ == columns_->fresh.end();
  }

 private:
  [[gnu::noinline]] void StartRun(const Batch& batch) {
    run_left_ = static_cast<int32_t>(columns_->context.Index(limits::kChunkEvents));
    task_ = columns_->context.Index(batch.tasks.size());
    user_stack_ = columns_->context.Index(batch.stacks.size());
  }

  [[gnu::always_inline]] uint64_t NextAddress(uint64_t& last_fresh, EventSieve* sieve) {
    const uint64_t code = columns_->reuse.Short(reuse_);
    const size_t count = address_count_;
    uint64_t address = 0;
    // Codes that are no distance wrap around, and fail this too.
    if (const uint64_t skipped = code - (kReuseZero + 1); skipped < count) [[likely]] {
      address = addresses_[count - 1 - skipped];
    } else if (code == kReuseFresh) {
      address = last_fresh += UnZigZag(columns_->fresh.Long(fresh_));
      if (sieve != nullptr) address = sieve->Number(address);
    } else if (code != kReuseZero) {
      columns_->reuse.FailRange();
    }
    addresses_[count] = address;
    address_count_ = count + 1;
    return address;
  }

  LaneColumns* columns_;
  const char* shape_;
  const char* reuse_;
  const char* fresh_;
  uint64_t* addresses_;
  size_t address_count_ = 0;
  int32_t run_left_ = 0;
  uint32_t cpu_;
  uint32_t task_ = 0;
  uint32_t user_stack_ = 0;
};

// Reads the times, and which lane each event is in.
class StepDecoder {
 public:
  // So few that their steps, which are each below kChunkSpanNs, cannot wrap the clock around twice.
  static constexpr size_t kMostEvents = 128;

  StepDecoder(PaddedColumn steps, const char* time_low, uint64_t first_ns, uint32_t lanes)
      : steps_(std::move(steps)), time_low_(time_low), time_ns_(first_ns), lanes_(lanes) {}

  // Sets each event's time, and leaves its lane in `cpu`.
  [[gnu::noinline]] void Next(std::span<Event> events) {
    const auto lane_bits = std::bit_width(lanes_ - 1);
    const uint64_t lane_mask = (uint64_t{1} << lane_bits) - 1;
    const char* at = at_;
    const char* low = time_low_;
    uint64_t time_ns = time_ns_;
    uint64_t all_steps = 0;
    for (Event& event : events) {
      const uint64_t step = steps_.Short(at);
      all_steps |= step;
      event.time_ns = time_ns += (step >> lane_bits << 8) + static_cast<uint8_t>(*low++);
      event.cpu = static_cast<uint32_t>(step & lane_mask);
    }
    if (all_steps >> lane_bits >= kChunkSpanNs >> 8 || time_ns < time_ns_) Fail();
    at_ = at;
    time_low_ = low;
    time_ns_ = time_ns;
  }

  bool finished() const { return at_ == steps_.end(); }
  [[noreturn]] void Fail() const { steps_.FailRange(); }

 private:
  PaddedColumn steps_;
  const char* at_ = steps_.begin();
  const char* time_low_;
  uint64_t time_ns_;
  uint32_t lanes_;
};

// Kept apart from its caller, whose variables would push those of its loop out of registers.
[[gnu::noinline]] bool FillFromLanes(std::span<Event> events, std::span<LaneDecoder> lanes,
                                     ShapeAddresses shapes, const Batch& batch) {
  for (Event& event : events) {
    PrefetchBeyond(event, StepDecoder::kMostEvents);
    if (event.cpu >= lanes.size()) return false;
    lanes[event.cpu].Next(batch, shapes, event);
  }
  return true;
}

[[noreturn]] void FailHead() { throw Error("its head does not match its columns"); }

ChunkExtent DecodeEvents(const ChunkColumns& columns, const SchemaSet& schemas, EventSieve* sieve,
                         Batch& batch) {
  ByteCursor head = columns.Open(ChunkColumn::kHead, "its head");
  const uint64_t count = head.Varint();
  CheckChunkLimit(count, limits::kChunkEvents, "events");
  const uint64_t first_ns = head.Varint();
  const uint32_t lane_count = head.Index(limits::kCpus + 2);
  const ByteCursor time_low = columns.Open(ChunkColumn::kTimeLow, "its time column");
  if (count == 0 || lane_count == 0 || time_low.remaining() != count) FailHead();

  std::deque<LaneColumns> lane_columns;
  std::vector<LaneDecoder> lanes;
  for (size_t i = 0; i < lane_count; ++i) {
    const uint64_t cpu = head.Varint();
    if (cpu != kUnknownCpu) CheckChunkLimit(cpu, limits::kCpus - 1, "on CPU numbers");
    lanes.emplace_back(lane_columns.emplace_back(columns, i), static_cast<uint32_t>(cpu));
  }
  std::vector<uint8_t> has_address;
  has_address.reserve(batch.shapes.size());
  for (const Shape& shape : batch.shapes) {
    has_address.push_back(schemas.Find(shape.schema)->address_field ? 1 : 0);
  }
  std::vector<uint64_t> last_fresh(batch.shapes.size());

  StepDecoder steps(columns.Padded(ChunkColumn::kStep, "its step column"), time_low.rest().data(),
                    first_ns, lane_count);
  std::array<Event, StepDecoder::kMostEvents> passing;
  batch.events.resize(sieve != nullptr ? 0 : static_cast<size_t>(count));
  ChunkExtent extent{.first_ns = first_ns};
  while (extent.events < count) {
    const auto done = static_cast<size_t>(extent.events);
    const std::span<Event> block(sieve != nullptr ? passing.data() : &batch.events[done],
                                 std::min(static_cast<size_t>(count) - done, passing.size()));
    steps.Next(block);
    if (!FillFromLanes(block, lanes, {has_address, last_fresh.data(), sieve}, batch)) steps.Fail();
    if (done == 0 && block.front().time_ns != first_ns) FailHead();
    extent.events += block.size();
    extent.last_ns = block.back().time_ns;
    if (sieve != nullptr) sieve->Add(block, batch.events);
  }
  if (sieve != nullptr) sieve->End(batch.events);
  if (!steps.finished() ||
      !std::all_of(lanes.begin(), lanes.end(), std::mem_fn(&LaneDecoder::finished))) {
    throw Error("its columns hold more than its events");
  }
  return extent;
}

void DecodeTables(const ChunkColumns& columns, const SchemaSet& schemas, Batch& batch) {
  // The old events are overwritten in place, which saves clearing megabytes for each chunk.
  std::vector<Event> events = std::move(batch.events);
  batch.Clear();
  batch.events = std::move(events);

  DecodeStrings(columns.Open(ChunkColumn::kStrings, "its string table"), batch);
  DecodeStacks(columns.Open(ChunkColumn::kStacks, "its stack table"), batch);
  DecodeTasks(columns.Open(ChunkColumn::kTasks, "its task table"), batch);
  DecodeShapes(columns.Open(ChunkColumn::kShapes, "its shape table"), schemas, batch);
}

}  // namespace

void DecodeChunk(std::string_view bytes, const SchemaSet& schemas, Batch& batch) {
  const ChunkColumns columns(bytes);
  DecodeTables(columns, schemas, batch);
  DecodeEvents(columns, schemas, nullptr, batch);
}

void DecodeChunk(std::string_view bytes, const SchemaSet& schemas, const ChunkExtent& stated,
                 EventSieve* sieve, Batch& batch) {
  const ChunkColumns columns(bytes);
  DecodeTables(columns, schemas, batch);
  if (sieve != nullptr && !sieve->Begin(batch, stated.first_ns, stated.last_ns)) sieve = nullptr;
  if (DecodeEvents(columns, schemas, sieve, batch) != stated) {
    throw Error("its events are not what its name states");
  }
}

}  // namespace kmem
