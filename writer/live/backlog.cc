#include "kmem/writer/live/backlog.h"

#include <utility>

namespace kmem {
namespace {

size_t ApproximateBatchBytes(const Batch& batch) {
  return batch.events.size() * sizeof(Event) + batch.shapes.size() * sizeof(Shape) +
         (batch.values.size() + batch.frames.size()) * sizeof(uint64_t) +
         batch.strings.size() * 2 * sizeof(std::string);
}

}  // namespace

void Backlog::Push(Delivery& delivery, const Batch* batch) {
  Entry entry{std::exchange(delivery, {})};
  entry.bytes = sizeof entry + entry.delivery.history.size() * 2 * sizeof(HistoryRecord) +
                (batch != nullptr ? ApproximateBatchBytes(*batch) : 0);
  std::unique_lock lock(mutex_);
  changed_.wait(lock,
                [&] { return abandoned_ || bytes_ == 0 || bytes_ + entry.bytes <= max_bytes_; });
  if (abandoned_) return;
  if (batch != nullptr) {
    std::swap(entry.delivery.batch, spare_);
    lock.unlock();
    entry.delivery.batch = *batch;
    lock.lock();
  }
  bytes_ += entry.bytes;
  entries_.push_back(std::move(entry));
  changed_.notify_all();
}

void Backlog::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

const Delivery* Backlog::Front(bool wait) {
  std::unique_lock lock(mutex_);
  if (wait) changed_.wait(lock, [&] { return closed_ || !entries_.empty(); });
  return entries_.empty() ? nullptr : &entries_.front().delivery;
}

void Backlog::Pop() {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_.front();
  if (entry.delivery.batch.events.capacity() > spare_.events.capacity()) {
    std::swap(entry.delivery.batch, spare_);
  }
  bytes_ -= entry.bytes;
  entries_.pop_front();
  changed_.notify_all();
}

bool Backlog::finished() const {
  const std::lock_guard lock(mutex_);
  return closed_ && entries_.empty();
}

void Backlog::Abandon() {
  const std::lock_guard lock(mutex_);
  abandoned_ = true;
  changed_.notify_all();
}

}  // namespace kmem
