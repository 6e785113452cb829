#include "kmem/format/chunk_events.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "kmem/format/error.h"
#include "kmem/format/limits.h"
#include "kmem/format/prefetch.h"

namespace kmem {
namespace {

constexpr uint32_t kRunStride = 16;

[[noreturn]] void FailHead() { throw Error("its head does not match its columns"); }
[[noreturn]] void FailSurplus() { throw Error("its columns hold more than its events"); }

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

void ChunkEvents::Decode(const ChunkColumns& columns, const SchemaSet& schemas,
                         const Batch& batch) {
  ByteCursor head = columns.Open(ChunkColumn::kHead, "its head");
  const uint64_t count = head.Varint();
  CheckChunkLimit(count, limits::kChunkEvents, "events");
  first_ns_ = head.Varint();
  const uint32_t lane_count = head.Index(limits::kCpus + 2);
  time_low_ = columns.Bytes(ChunkColumn::kTimeLow);
  if (count == 0 || lane_count == 0 || time_low_.size() != count) FailHead();

  size_ = time_low_.size();
  shapes_.Room(size_);
  mentions_.Room(size_ + 1);
  fresh_places_.Room(size_ + 2);
  runs_.Room(size_ + kRunStride);
  addresses_.Room(1 + size_)[0] = 0;
  address_count_ = 1;
  contexts_.clear();
  has_address_.clear();
  for (const Shape& shape : batch.shapes) {
    has_address_.push_back(schemas.Find(shape.schema)->address_field ? 1 : 0);
  }
  shapes_with_address_ =
      std::find(has_address_.begin(), has_address_.end(), 0) - has_address_.begin();

  lanes_.clear();
  for (uint32_t i = 0, place = 0; i < lane_count; ++i, place = lanes_.back().end) {
    const uint64_t cpu = head.Varint();
    if (cpu != kUnknownCpu) CheckChunkLimit(cpu, limits::kCpus - 1, "on CPU numbers");
    const ByteCursor runs = columns.Open(ChunkColumn::kContext, "a context column", i);
    lanes_.push_back({place, DecodeRuns(runs, static_cast<uint32_t>(cpu), batch, place)});
    shape_column_.Assign(columns.Bytes(ChunkColumn::kShape, i));
    reuse_column_.Assign(columns.Bytes(ChunkColumn::kReuse, i));
    fresh_column_.Assign(columns.Bytes(ChunkColumn::kFresh, i));
    const uint32_t first_fresh = address_count_;
    DecodeLane(lanes_.back());
    DecodeFresh(first_fresh);
  }
  step_column_.Assign(columns.Bytes(ChunkColumn::kStep));
  Merge();
  AddUpFresh();
}

// Returns the place after the last.
[[gnu::flatten]] uint32_t ChunkEvents::DecodeRuns(ByteCursor in, uint32_t cpu, const Batch& batch,
                                                  uint32_t place) {
  const size_t tasks = batch.tasks.size();
  const size_t stacks = batch.stacks.size();
  uint32_t* const runs = runs_.data();
  for (auto run = static_cast<uint32_t>(contexts_.size()); !in.empty(); ++run) {
    const uint32_t end = place + 1 + in.Index(limits::kChunkEvents);
    if (end > size_) FailSurplus();
    LaneRun& context = contexts_.emplace_back();
    context = {cpu, in.Index(tasks), in.Index(stacks), end};
    // Most runs take one stride, whatever their length. The next overwrites what is too much.
    for (; place < end; place += kRunStride) std::fill_n(runs + place, kRunStride, run);
    place = end;
  }
  return place;
}

[[gnu::noinline]] void ChunkEvents::DecodeLane(const Lane& lane) {
  const char* next_shape = shape_column_.begin();
  const char* next_code = reuse_column_.begin();
  const uint64_t shapes_with_address = shapes_with_address_;
  uint32_t* const mentions = mentions_.data() + lane.place;
  uint32_t* const fresh_places = fresh_places_.data();
  uint32_t next_fresh = address_count_;
  size_t count = 0;
  mentions[0] = 0;
  uint32_t* const shapes = shapes_.data();
  for (uint32_t place = lane.place, end = lane.end; place < end; ++place) {
    const uint64_t shape = shape_column_.Short(next_shape);
    shapes[place] = static_cast<uint32_t>(shape);
    if (shape >= shapes_with_address) [[unlikely]] {
      if (shape >= has_address_.size()) shape_column_.FailRange();
      if (has_address_[shapes[place]] == 0) continue;
    }
    const uint64_t code = reuse_column_.Mixed(next_code);
    if (code > count + kReuseZero) reuse_column_.FailRange();
    // Without a branch: the two codes that are no distance copy a mention that is masked away.
    const auto fresh = static_cast<uint32_t>(code == kReuseFresh);
    const size_t if_reused = 0 - size_t{code > kReuseZero};
    const uint32_t earlier = mentions[(count + kReuseZero - code) & if_reused];
    mentions[count++] = (earlier & if_reused) | (next_fresh & (0 - fresh));
    fresh_places[next_fresh] = place;
    next_fresh += fresh;
  }
  if (next_shape != shape_column_.end() || next_code != reuse_column_.end()) FailSurplus();
  address_count_ = next_fresh;
  SpreadMentions(lane, count);
}

// The lane's `count` mentions go to the events that have an address.
void ChunkEvents::SpreadMentions(const Lane& lane, size_t count) {
  size_t from = lane.place + count;
  for (size_t place = lane.end; place > from;) {
    const bool has_one = has_address_[shapes()[--place]] != 0;
    from -= has_one ? 1 : 0;
    mentions_.data()[place] = has_one ? mentions()[from] : 0;
  }
}

// As deltas, whose bases only replay order can tell.
void ChunkEvents::DecodeFresh(uint32_t first) {
  const char* next = fresh_column_.begin();
  for (uint64_t& delta : std::span(addresses_.data() + first, address_count_ - first)) {
    delta = UnZigZag(fresh_column_.Long(next));
  }
  if (next != fresh_column_.end()) FailSurplus();
}

inline ChunkEvents::Step ChunkEvents::NextStep(const char*& next, uint64_t time_ns) {
  const Step step = short_steps_[static_cast<uint8_t>(*next)];
  if (step.lane == nullptr) [[unlikely]] {
    return LongStep(step_column_.Short(next), time_ns);
  }
  ++next;
  return step;
}

// No lane passes its end, and together they hold no more than the events, so all are used up.
[[gnu::noinline]] void ChunkEvents::Merge() {
  for (uint64_t number = 0; number < 0x80; ++number) short_steps_[number] = StepOf(number);
  const std::string_view time_low = time_low_;
  uint32_t* const places = places_.Room(size_);
  uint32_t* const positions = positions_.Room(size_);
  uint64_t time_ns = passed_ns_ = first_ns_;
  if (const char* first = step_column_.begin();
      NextStep(first, time_ns).ns != 0 || time_low[0] != 0) {
    FailHead();
  }
  const char* next_step = step_column_.begin();
  for (size_t at = 0; at < time_low.size(); ++at) {
    const Step step = NextStep(next_step, time_ns);
    time_ns += step.ns + static_cast<uint8_t>(time_low[at]);
    const uint32_t place = step.lane->place++;
    if (place == step.lane->end) step_column_.FailRange();
    positions[place] = static_cast<uint32_t>(at);
    places[at] = place;
  }
  last_ns_ = time_ns;
  if (last_ns_ < passed_ns_) step_column_.FailRange();
  if (next_step != step_column_.end()) FailSurplus();
}

void ChunkEvents::CopyAll(std::vector<Event>& events) {
  constexpr size_t kAhead = 128;
  events.resize(size_);
  const char* next_step = step_column_.begin();
  uint64_t time_ns = passed_ns_ = first_ns_;
  size_t position = 0;
  for (Event& event : events) {
    PrefetchBeyond(event, kAhead);
    time_ns += NextStep(next_step, time_ns).ns + static_cast<uint8_t>(time_low_[position]);
    event = At(position++, time_ns);
  }
}

ChunkEvents::Step ChunkEvents::StepOf(uint64_t number) {
  const auto lane_bits = std::bit_width(lanes_.size() - 1);
  const uint64_t lane = number & ((uint64_t{1} << lane_bits) - 1);
  if (lane >= lanes_.size() || number >> lane_bits >= kChunkSpanNs >> 8) return {};
  return {&lanes_[static_cast<size_t>(lane)], number >> lane_bits << 8};
}

// Neither one such step, nor all the short ones between two, can take the clock round and past
// where it was.
ChunkEvents::Step ChunkEvents::LongStep(uint64_t number, uint64_t time_ns) {
  const Step step = StepOf(number);
  if (step.lane == nullptr || time_ns < passed_ns_) step_column_.FailRange();
  passed_ns_ = time_ns;
  return step;
}

void ChunkEvents::AddUpFresh() {
  uint32_t* next = fresh_places_.data();
  fresh_positions_.Reset(size_);
  for (const uint32_t place : std::span(next + 1, address_count_ - 1)) {
    fresh_positions_.Add(positions()[place]);
  }
  last_fresh_.assign(has_address_.size(), 0);
  fresh_positions_.ForEach([&](size_t position) {
    const uint32_t place = *next++ = places()[position];
    uint64_t& address = addresses_.data()[mentions()[place]];
    address = last_fresh_[shapes()[place]] += address;
  });
}

}  // namespace kmem
