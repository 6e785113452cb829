#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "kmem/format/sink.h"

namespace kmem {

// One event as a source has it. The spans need last only for the call that takes it.
struct NewEvent {
  uint64_t time_ns = 0;
  uint32_t cpu = kUnknownCpu;
  Task task;
  // One for each field of the schema. That of a field that is no integer indexes `strings`.
  std::span<const uint64_t> values;
  std::span<const std::string_view> strings;
  // Innermost first, without markers or zeros.
  std::span<const uint64_t> kernel_stack;
  std::span<const uint64_t> user_stack;
};

// Gathers single events and history records into batches for a sink. Give them in time order as
// far as possible: each batch is sorted, but nothing moves from one batch to another.
class Collector {
 public:
  // Larger batches compress a little better, but a recorder holds several: at twice this it needs
  // 26 MB or more.
  static constexpr size_t kDefaultBatchEvents = size_t{1} << 16;

  // `sink` must outlive the collector, and must have been given each schema before its events.
  explicit Collector(Sink& sink, size_t batch_events = kDefaultBatchEvents);
  ~Collector();

  // What an event has in common with those of the same schema, stacks and values, its address
  // aside.
  struct Likeness {
    uint64_t batch = 0;  // Counted from 1.
    uint32_t shape = 0;
    uint32_t user_stack = 0;
    bool other_task = false;  // Those come without their stacks.
  };

  Likeness Add(const Schema& schema, const NewEvent& event);
  void Add(HistoryRecord record);

  // Adds an event like an earlier one, which spares the source its decoding. False, with nothing
  // added, if that one's batch has gone, or only one of the two tasks is in scope.
  bool AddLike(const Likeness& likeness, uint64_t time_ns, uint32_t cpu, const Task& task,
               uint64_t address);

  // Sends what has gathered, history first. Call it at the end; a full batch goes by itself.
  void Flush();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kmem
