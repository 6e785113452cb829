#include "kmem/writer/collector.h"

#include <algorithm>
#include <array>
#include <functional>

#include "kmem/format/chunk.h"
#include "kmem/format/intern_table.h"
#include "kmem/format/limits.h"
#include "kmem/writer/time_order.h"

namespace kmem {
namespace {

// Events that hardly repeat end a batch early, far below the format's limits, to bound memory.
constexpr size_t kBatchTableWords = size_t{1} << 18;
constexpr size_t kBatchStringBytes = size_t{2} << 20;
constexpr size_t kBatchRecords = 8192;

}  // namespace

struct Collector::State {
  Sink& sink;
  size_t batch_events;
  Batch batch;
  std::vector<HistoryRecord> records;
  InternTable shapes;
  InternTable stacks;
  InternTable tasks;
  InternTable strings;
  std::array<uint32_t, 16> last_tasks{};
  size_t string_bytes = 0;
  uint64_t batch_number = 1;
  std::vector<uint64_t> values;  // Of the event being added.

  uint32_t InternStack(std::span<const uint64_t> frames) {
    if (frames.empty()) return 0;
    frames = frames.first(std::min(frames.size(), limits::kStackDepth));
    const auto fresh = static_cast<uint32_t>(batch.stacks.size());
    const uint32_t index = stacks.Intern(HashWords(0, frames), fresh, [&](uint32_t known) {
      const std::span<const uint64_t> stack = batch.Stack(known);
      return std::equal(stack.begin(), stack.end(), frames.begin(), frames.end());
    });
    if (index == fresh) {
      batch.stacks.push_back(
          {static_cast<uint32_t>(batch.frames.size()), static_cast<uint32_t>(frames.size())});
      batch.frames.insert(batch.frames.end(), frames.begin(), frames.end());
    }
    return index;
  }

  uint32_t InternString(std::string_view text) {
    const auto fresh = static_cast<uint32_t>(batch.strings.size());
    const uint32_t index =
        strings.Intern(MixHash(0, std::hash<std::string_view>()(text)), fresh,
                       [&](uint32_t known) { return batch.strings[known] == text; });
    if (index == fresh) {
      batch.strings.emplace_back(text);
      string_bytes += sizeof(std::string) + text.size();
    }
    return index;
  }

  // Each CPU runs one task for many events.
  uint32_t InternTask(const Task& task, uint32_t cpu) {
    uint32_t& last = last_tasks[cpu % last_tasks.size()];
    if (last >= batch.tasks.size() || batch.tasks[last] != task) last = LookUpTask(task);
    return last;
  }

  uint32_t LookUpTask(const Task& task) {
    const auto fresh = static_cast<uint32_t>(batch.tasks.size());
    const uint64_t key =
        uint64_t{static_cast<uint32_t>(task.pid)} << 32 | static_cast<uint32_t>(task.tid);
    const uint32_t index = tasks.Intern(MixHash(0, key), fresh,
                                        [&](uint32_t known) { return batch.tasks[known] == task; });
    if (index == fresh) batch.tasks.push_back(task);
    return index;
  }

  uint32_t InternShape(const Schema& schema, const NewEvent& event) {
    values.assign(event.values.begin(), event.values.end());
    if (schema.address_field) values[*schema.address_field] = 0;
    for (size_t i = 0; !event.strings.empty() && i < values.size(); ++i) {
      if (schema.fields[i].is_integer()) continue;
      values[i] = InternString(event.strings[static_cast<size_t>(values[i])]);
    }
    const uint32_t stack = InternStack(event.kernel_stack);
    const auto fresh = static_cast<uint32_t>(batch.shapes.size());
    const uint64_t hash = HashWords<uint64_t>(MixHash(uint64_t{schema.id} << 32, stack), values);
    const uint32_t index = shapes.Intern(hash, fresh, [&](uint32_t known) {
      const Shape& shape = batch.shapes[known];
      return shape.schema == schema.id && shape.kernel_stack == stack &&
             std::equal(values.begin(), values.end(), batch.values.data() + shape.first_value);
    });
    if (index == fresh) {
      batch.shapes.push_back({schema.id, stack, static_cast<uint32_t>(batch.values.size())});
      batch.values.insert(batch.values.end(), values.begin(), values.end());
    }
    return index;
  }

  bool MustEndBefore(uint64_t time_ns) const {
    if (batch.events.empty()) return false;
    const uint64_t first_ns = batch.events.front().time_ns;
    return batch.events.size() >= batch_events ||
           batch.values.size() + batch.frames.size() >= kBatchTableWords ||
           string_bytes >= kBatchStringBytes ||
           std::max(time_ns, first_ns) - std::min(time_ns, first_ns) >= kChunkSpanNs / 2;
  }

  void FlushRecords() {
    if (records.empty()) return;
    SortByTime(records);
    sink.AddHistory(records);
    records.clear();
  }
};

Collector::Collector(Sink& sink, size_t batch_events)
    : state_(new State{sink, std::clamp<size_t>(batch_events, 1, limits::kChunkEvents / 2)}) {
  state_->batch.events.reserve(state_->batch_events);
}

Collector::~Collector() = default;

Collector::Likeness Collector::Add(const Schema& schema, const NewEvent& event) {
  State& state = *state_;
  if (event.values.size() != schema.fields.size()) {
    throw Error("an event of " + schema.name + " does not have one value for each field");
  }
  if (state.MustEndBefore(event.time_ns)) Flush();
  state.batch.events.push_back({
      .time_ns = event.time_ns,
      .address = schema.address_field ? event.values[*schema.address_field] : 0,
      .shape = state.InternShape(schema, event),
      .cpu = event.cpu < limits::kCpus ? event.cpu : kUnknownCpu,
      .task = state.InternTask(event.task, event.cpu),
      .user_stack = state.InternStack(event.user_stack),
  });
  return {state.batch_number, state.batch.events.back().shape, state.batch.events.back().user_stack,
          event.task.other};
}

bool Collector::AddLike(const Likeness& likeness, uint64_t time_ns, uint32_t cpu, const Task& task,
                        uint64_t address) {
  State& state = *state_;
  if (likeness.batch != state.batch_number || likeness.other_task != task.other ||
      state.MustEndBefore(time_ns)) {
    return false;
  }
  const uint32_t task_index = state.InternTask(task, cpu);
  Event& event = state.batch.events.emplace_back();
  event.time_ns = time_ns;
  event.address = address;
  event.shape = likeness.shape;
  event.cpu = cpu < limits::kCpus ? cpu : kUnknownCpu;
  event.task = task_index;
  event.user_stack = likeness.user_stack;
  return true;
}

void Collector::Add(HistoryRecord record) {
  if (state_->records.size() >= kBatchRecords) state_->FlushRecords();
  state_->records.push_back(std::move(record));
}

void Collector::Flush() {
  State& state = *state_;
  state.FlushRecords();
  if (state.batch.events.empty()) return;
  SortByTime(state.batch.events);
  state.sink.AddEvents(state.batch);
  state.batch.Clear();
  ++state.batch_number;
  for (InternTable* table : {&state.shapes, &state.stacks, &state.tasks, &state.strings}) {
    table->Clear();
  }
  state.string_bytes = 0;
}

}  // namespace kmem
