#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "kmem/format/batch.h"
#include "kmem/format/history_record.h"
#include "kmem/writer/live/recorder.h"

namespace kmem {

// What the draining thread hands to the writing thread at one time.
struct Delivery {
  std::vector<std::string> new_modules;  // Their symbols are wanted.
  std::vector<Notice> notices;
  std::vector<HistoryRecord> history;
  std::vector<std::pair<std::string, uint64_t>> removed_cgroups;  // With the time.
  Batch batch;
  std::optional<RecordProgress> tick;
};

// A queue between those two threads, of bounded size. When it is full the draining thread waits,
// and the kernel's buffers take up the slack or count the loss.
class Backlog {
 public:
  explicit Backlog(size_t max_bytes) : max_bytes_(max_bytes) {}

  // For the draining thread. `delivery` is left empty, and `batch`, if there is one, is copied.
  void Push(Delivery& delivery, const Batch* batch);
  void Close();

  // For the writing thread. Front is valid until Pop. It is null if nothing waits and `wait` is
  // false, or if the queue is finished.
  const Delivery* Front(bool wait);
  void Pop();
  bool finished() const;
  // The writer has failed: from now on Push discards.
  void Abandon();

 private:
  struct Entry {
    Delivery delivery;
    size_t bytes = 0;
  };

  const size_t max_bytes_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Entry> entries_;
  size_t bytes_ = 0;
  Batch spare_;  // Reusing its memory keeps our own page allocations out of the recording.
  bool closed_ = false;
  bool abandoned_ = false;
};

}  // namespace kmem
