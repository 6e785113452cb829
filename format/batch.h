#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kmem/format/schema.h"

namespace kmem {

inline constexpr int32_t kUnknownPid = -1;
inline constexpr uint32_t kUnknownCpu = 0xffffffff;

struct Task {
  int32_t pid = kUnknownPid;
  int32_t tid = kUnknownPid;
  bool other = false;  // Outside the recording's scope: its events end lifetimes, and no more.

  bool operator==(const Task&) const = default;
};

// What repeats from one event to the next: its kind, its kernel stack, and every field but the
// schema's address field.
struct Shape {
  SchemaId schema = 0;
  uint32_t kernel_stack = 0;  // Index of Batch::stacks.
  uint32_t first_value = 0;   // Index of Batch::values, where one value for each field starts.
};

struct Event {
  uint64_t time_ns = 0;
  uint64_t address = 0;  // The schema's address field, or 0 if it has none.
  uint32_t shape = 0;    // Index of Batch::shapes.
  uint32_t cpu = kUnknownCpu;
  uint32_t task = 0;        // Index of Batch::tasks.
  uint32_t user_stack = 0;  // Index of Batch::stacks.
};

// Events in time order, with the tables that they index. Every source of events yields these, and
// a chunk holds one. Work that depends on the shape alone need be done only once for each shape.
struct Batch {
  struct FrameRange {
    uint32_t first = 0;
    uint32_t count = 0;
  };

  std::vector<Event> events;
  std::vector<Shape> shapes;
  std::vector<Task> tasks;
  std::vector<uint64_t> values;  // The slot of an address field holds 0.
  std::vector<std::string> strings;
  std::vector<FrameRange> stacks = {FrameRange{}};  // Stack 0 is empty.
  std::vector<uint64_t> frames;

  // Innermost first, without markers or zeros.
  std::span<const uint64_t> Stack(uint32_t index) const {
    return std::span(frames).subspan(stacks[index].first, stacks[index].count);
  }
  uint64_t Value(const Shape& shape, uint32_t field) const {
    return values[shape.first_value + field];
  }
  uint64_t Value(const Event& event, const Schema& schema, uint32_t field) const {
    return field == schema.address_field ? event.address : Value(shapes[event.shape], field);
  }

  // Empties the batch and keeps its memory.
  void Clear();
};

}  // namespace kmem
