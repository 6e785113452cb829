#include "kmem/reader/analysis/large_kmallocs.h"

#include <algorithm>
#include <vector>

namespace kmem {

void LargeKmallocs::Scan(const Batch& batch, ShapePlanner& planner, uint64_t first_unapplied) {
  enum Interest : uint8_t { kNone, kFree, kLarge };
  std::vector<Interest> interest(batch.shapes.size());
  // Where a writer kept `ptr` in the shape; else 0, and it is the event's address.
  std::vector<uint64_t> fixed_pointer(batch.shapes.size());
  bool any_large = false;
  for (size_t i = 0; i < interest.size(); ++i) {
    const KmemFields& fields = planner.FieldsOf(batch.shapes[i].schema);
    if (fields.role == EventRole::kKfree) interest[i] = kFree;
    if (fields.role == EventRole::kKmalloc && fields.call_site &&
        batch.Value(batch.shapes[i], *fields.bytes_alloc) > planner.LargestKmallocClass()) {
      interest[i] = kLarge;
      any_large = true;
    }
    if (interest[i] != kNone && fields.ptr != planner.SchemaOf(batch.shapes[i]).address_field) {
      fixed_pointer[i] = batch.Value(batch.shapes[i], *fields.ptr);
      if (fixed_pointer[i] == 0) interest[i] = kNone;
    }
  }
  const uint64_t first = std::exchange(scanned_, scanned_ + batch.events.size());
  if (!any_large && unpaired_.empty()) return;

  // Where the kernel reports twice, nothing waits for long, and frees seldom need a look.
  Interest least = unpaired_.empty() ? kLarge : kFree;
  const std::span<const Interest> interest_of = interest;
  const auto matters = [&](const Event& event) { return interest_of[event.shape] >= least; };
  const auto begin = batch.events.begin();
  const auto end = batch.events.end();
  for (auto at = begin; (at = std::find_if(at, end, matters)) != end;
       ++at, least = unpaired_.empty() ? kLarge : kFree) {
    const Event& event = *at;
    const uint64_t pointer =
        fixed_pointer[event.shape] != 0 ? fixed_pointer[event.shape] : event.address;
    if (pointer == 0) continue;
    if (interest[event.shape] == kFree) {
      unpaired_.erase(pointer);
      continue;
    }
    const Shape& shape = batch.shapes[event.shape];
    const KmemFields& fields = planner.FieldsOf(shape.schema);
    const FirstReport report{first + static_cast<uint64_t>(at - begin), batch.tasks[event.task],
                             batch.Value(shape, *fields.call_site),
                             batch.Value(shape, *fields.bytes_alloc)};
    const auto [earlier, added] = unpaired_.try_emplace(pointer, report);
    if (added) continue;
    // One call site twice is two allocations whose free went unseen.
    if (earlier->second.task == report.task && earlier->second.bytes == report.bytes &&
        earlier->second.call_site != report.call_site) {
      const uint64_t position = earlier->second.position;
      repeats_.insert(position >= first_unapplied ? position : report.position);
      unpaired_.erase(earlier);
    } else {
      earlier->second = report;
    }
  }
}

bool LargeKmallocs::IsRepeat(uint64_t position) {
  repeats_.erase(repeats_.begin(), repeats_.lower_bound(position));
  return !repeats_.empty() && *repeats_.begin() == position;
}

}  // namespace kmem
