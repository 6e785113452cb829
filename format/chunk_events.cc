#include "kmem/format/chunk_events.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "kmem/format/error.h"
#include "kmem/format/limits.h"

namespace kmem {
namespace {

constexpr size_t kMostVarintBytes = 10;

[[noreturn]] void FailHead() { throw Error("its head does not match its columns"); }

}  // namespace

void CheckChunkLimit(uint64_t count, size_t limit, const char* things) {
  if (count > limit) throw Error(fmt::format("it passes the limit of {} {}", limit, things));
}

ChunkColumns::ChunkColumns(std::string_view bytes) {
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

std::string_view ChunkColumns::Bytes(ChunkColumn column, size_t lane) const {
  const std::vector<std::string_view>& lanes = by_number_.at(static_cast<size_t>(column));
  return lane < lanes.size() ? lanes[lane] : std::string_view();
}

void ChunkEvents::Open(const ChunkColumns& columns, const SchemaSet& schemas, const Batch& batch) {
  batch_ = &batch;
  ByteCursor head = columns.Open(ChunkColumn::kHead, "its head");
  const uint64_t count = head.Varint();
  CheckChunkLimit(count, limits::kChunkEvents, "events");
  passed_ns_ = first_ns_ = head.Varint();
  const uint32_t lane_count = head.Index(limits::kCpus + 2);
  time_low_ = columns.Bytes(ChunkColumn::kTimeLow);
  if (count == 0 || lane_count == 0 || time_low_.size() != count) FailHead();
  lane_bits_ = static_cast<int>(std::bit_width(lane_count - 1));
  steps_.Assign(columns.Bytes(ChunkColumn::kStep));
  if (const char* step = steps_.begin();
      steps_.Short(step) >> lane_bits_ != 0 || time_low_[0] != 0) {
    FailHead();
  }

  lanes_.resize(lane_count);
  lane_columns_.resize(lane_count);
  most_fresh_ = address_count_ = 0;
  for (size_t i = 0; i < lane_count; ++i) {
    const uint64_t cpu = head.Varint();
    if (cpu != kUnknownCpu) CheckChunkLimit(cpu, limits::kCpus - 1, "on CPU numbers");
    LaneColumns& own = lane_columns_[i];
    own.shape.Assign(columns.Bytes(ChunkColumn::kShape, i));
    own.reuse.Assign(columns.Bytes(ChunkColumn::kReuse, i));
    own.fresh.Assign(columns.Bytes(ChunkColumn::kFresh, i));
    own.context = columns.Open(ChunkColumn::kContext, "a context column", i);
    lanes_[i] = {&own,           own.shape.begin(), own.reuse.begin(), own.fresh.begin(),
                 address_count_, address_count_};
    lanes_[i].context.cpu = static_cast<uint32_t>(cpu);
    // Each takes a byte or more of its column, so all fit.
    address_count_ += static_cast<uint32_t>(columns.Bytes(ChunkColumn::kReuse, i).size());
    most_fresh_ = std::min(most_fresh_ + columns.Bytes(ChunkColumn::kFresh, i).size(), size());
  }
  if (address_count_ > kMostVarintBytes * size())
    throw Error("its columns hold more than its events");
  for (uint64_t number = 0; number < 0x80; ++number) short_steps_[number] = StepOf(number);

  has_address_.clear();
  for (const Shape& shape : batch.shapes) {
    has_address_.push_back(schemas.Find(shape.schema)->address_field ? 1 : 0);
  }
  shapes_with_address_ =
      std::find(has_address_.begin(), has_address_.end(), 0) - has_address_.begin();
  last_fresh_.assign(batch.shapes.size(), 0);
}

void ChunkEvents::StartRun(Lane& lane) const {
  ByteCursor& context = lane.columns->context;
  lane.run_left = static_cast<int32_t>(context.Index(limits::kChunkEvents));
  lane.context.task = context.Index(batch_->tasks.size());
  lane.context.user_stack = context.Index(batch_->stacks.size());
  lane.context.in_scope = batch_->tasks[lane.context.task].other ? 0 : 1;
}

ChunkEvents::Step ChunkEvents::StepOf(uint64_t number) {
  const uint64_t lane = number & ((uint64_t{1} << lane_bits_) - 1);
  return {lane < lanes_.size() ? &lanes_[static_cast<size_t>(lane)] : nullptr,
          number >> lane_bits_ << 8};
}

// Neither one such step, nor all the short ones between two, can take the clock round and past
// where it was.
ChunkEvents::Step ChunkEvents::LongStep(uint64_t number, uint64_t time_ns) {
  const Step step = StepOf(number);
  if (step.lane == nullptr || number >> lane_bits_ >= kChunkSpanNs >> 8 || time_ns < passed_ns_) {
    steps_.FailRange();
  }
  passed_ns_ = time_ns;
  return step;
}

ChunkExtent ChunkEvents::Finish(const char* step, uint64_t last_ns) const {
  if (last_ns < passed_ns_) steps_.FailRange();
  const auto is_used_up = [](const Lane& lane) {
    const LaneColumns* own = lane.columns;
    return lane.run_left == 0 && own->context.empty() && lane.shape == own->shape.end() &&
           lane.reuse == own->reuse.end() && lane.fresh == own->fresh.end();
  };
  if (step != steps_.end() || !std::all_of(lanes_.begin(), lanes_.end(), is_used_up)) {
    throw Error("its columns hold more than its events");
  }
  return {size(), first_ns_, last_ns};
}

}  // namespace kmem
