#include "kmem/format/totals.h"

#include <algorithm>

namespace kmem {

uint64_t EventTotals::total() const {
  uint64_t sum = 0;
  for (const auto& [schema, count] : by_schema) sum += count;
  return sum;
}

void EventTotals::Add(const Batch& batch) {
  if (batch.events.empty()) return;
  EventTotals more{.first_ns = batch.events.front().time_ns,
                   .last_ns = batch.events.back().time_ns};
  std::vector<uint32_t> by_shape(batch.shapes.size());
  const uint64_t late_before = last_ns.value_or(0);
  for (const Event& event : batch.events) {
    if (batch.tasks[event.task].other) {
      ++more.other_tasks;
    } else {
      ++by_shape[event.shape];
    }
    if (event.time_ns < late_before) ++more.late;
  }
  for (size_t i = 0; i < by_shape.size(); ++i) {
    if (by_shape[i] != 0) more.by_schema[batch.shapes[i].schema] += by_shape[i];
  }
  Add(more);
}

void EventTotals::Add(const EventTotals& later) {
  for (const auto& [schema, count] : later.by_schema) by_schema[schema] += count;
  other_tasks += later.other_tasks;
  late += later.late;
  if (later.first_ns) first_ns = std::min(*later.first_ns, first_ns.value_or(UINT64_MAX));
  if (later.last_ns) last_ns = std::max(*later.last_ns, last_ns.value_or(0));
}

}  // namespace kmem
