#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "kmem/format/history_record.h"
#include "kmem/writer/import/perf_events.h"

namespace kmem {

// Finds the buffers of `perf record --overwrite` that wrapped. Neither the kernel nor perf marks
// that, nor does the file give their size. But perf copies each buffer as one stretch of records,
// and that of a full one lacks less than a record to a power of two.
class PerfWrapFinder {
 public:
  // Takes the kernel's records in file order.
  void Add(const PerfEvent& event, std::string_view record, uint64_t time_ns) {
    if (event.attr.write_backward || by_cpu_.open) AddToStretches(event, record, time_ns);
  }
  // For one of perf's own, which come between buffers.
  void EndStretch() { by_cpu_.open = by_thread_.open = false; }

  // A loss of unknown size before the oldest record of each such buffer, in time order.
  std::vector<HistoryRecord> Losses(bool per_thread) const;

 private:
  struct Stretch {
    std::optional<uint32_t> owner;  // A CPU or a thread.
    uint64_t bytes = 0;
    uint64_t oldest_ns = 0;
  };
  // Only the end of the file says whose buffers they are, so both readings are kept.
  struct Stretches {
    std::vector<Stretch> all;
    bool open = false;

    void Add(std::optional<uint32_t> owner, size_t bytes, uint64_t time_ns);
  };

  void AddToStretches(const PerfEvent& event, std::string_view record, uint64_t time_ns);

  Stretches by_cpu_;
  Stretches by_thread_;
  uint64_t longest_record_ = 0;
};

}  // namespace kmem
