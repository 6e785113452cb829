#include "kmem/analysis/lifetimes/large_kmallocs.h"

#include <algorithm>
#include <utility>

namespace kmem {

void LargeKmallocs::BeginBatch(const Batch& batch, const Batch* next, bool in_part) {
  batch_ = &batch;
  next_ = next;
  if (in_part) Scan(batch, first_, {.position = first_});
}

void LargeKmallocs::EndBatch() {
  const uint64_t end = first_ + batch_->events.size();
  // A report that still waits must not miss its free.
  if (!unpaired_.empty()) Scan(*batch_, first_, {.position = end});
  first_ = end;
  cursor_ = std::max(cursor_, end);
}

bool LargeKmallocs::IsRepeat(const Event& event, uint64_t pointer) {
  if (pointer == 0) return false;
  const Question question{first_ + static_cast<uint64_t>(&event - batch_->events.data()), pointer};
  if (unpaired_.empty()) cursor_ = std::max(cursor_, question.position);
  if (!CanAnswer(question)) Scan(*batch_, first_, question);
  if (next_ != nullptr && !CanAnswer(question)) {
    Scan(*next_, first_ + batch_->events.size(), question);
  }
  return repeats_.erase(question.position) != 0;
}

bool LargeKmallocs::CanAnswer(const Question& question) const {
  if (cursor_ <= question.position) return false;
  const auto waiting = unpaired_.find(question.pointer);
  return waiting == unpaired_.end() || waiting->second.position != question.position;
}

void LargeKmallocs::Scan(const Batch& batch, uint64_t first, const Question& question) {
  if (cursor_ >= first + batch.events.size()) return;
  if (std::exchange(classified_, first) != first) Classify(batch);
  const Interest* const interests = interests_.data();
  const auto matters = [interests](const Event& event) { return interests[event.shape] != kNone; };
  const auto begin = batch.events.begin();
  const auto end = batch.events.end();
  for (auto at = begin + static_cast<std::ptrdiff_t>(cursor_ - first);
       (at = std::find_if(at, end, matters)) != end; ++at) {
    const uint64_t position = first + static_cast<uint64_t>(at - begin);
    const uint64_t fixed = fixed_pointers_[at->shape];
    const uint64_t pointer = fixed != 0 ? fixed : at->address;
    if (pointer == 0) continue;
    if (interests[at->shape] == kFree) {
      unpaired_.erase(pointer);
    } else {
      const Shape& shape = batch.shapes[at->shape];
      const KmemFields& fields = planner_.FieldsOf(shape.schema);
      Pair(pointer,
           {position, batch.tasks[at->task], batch.Value(shape, *fields.call_site),
            batch.Value(shape, *fields.bytes_alloc)},
           question.position);
    }
    cursor_ = position + 1;
    if (pointer == question.pointer && CanAnswer(question)) return;
  }
  cursor_ = first + batch.events.size();
}

void LargeKmallocs::Classify(const Batch& batch) {
  interests_.assign(batch.shapes.size(), kNone);
  fixed_pointers_.assign(batch.shapes.size(), 0);
  for (size_t i = 0; i < batch.shapes.size(); ++i) {
    const Shape& shape = batch.shapes[i];
    const KmemFields& fields = planner_.FieldsOf(shape.schema);
    if (EndsKmalloc(fields.role)) interests_[i] = kFree;
    if (fields.role == EventRole::kKmalloc && fields.call_site &&
        batch.Value(shape, *fields.bytes_alloc) > planner_.LargestKmallocClass()) {
      interests_[i] = kLarge;
    }
    if (interests_[i] != kNone && fields.ptr != planner_.SchemaOf(shape).address_field) {
      fixed_pointers_[i] = batch.Value(shape, *fields.ptr);
      if (fixed_pointers_[i] == 0) interests_[i] = kNone;
    }
  }
}

void LargeKmallocs::Pair(uint64_t pointer, const Report& report, uint64_t first_unapplied) {
  const auto [waiting, added] = unpaired_.try_emplace(pointer, report);
  if (added) return;
  Report& earlier = waiting->second;
  // One call site twice is two allocations whose free went unseen.
  if (earlier.task == report.task && earlier.bytes == report.bytes &&
      earlier.call_site != report.call_site) {
    repeats_.insert(earlier.position >= first_unapplied ? earlier.position : report.position);
    unpaired_.erase(waiting);
  } else {
    earlier = report;
  }
}

}  // namespace kmem
