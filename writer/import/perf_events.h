#pragma once

#include <linux/perf_event.h>

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "kmem/writer/decode/perf_record.h"
#include "kmem/writer/decode/tracepoint_format.h"

namespace kmem {

// One of the events that a perf.data was recorded with.
struct PerfEvent {
  PerfAttr attr;
  PerfRecordParser parser;
  std::string name;  // Empty unless the file gives one.
  uint64_t samples = 0;
  // What it was opened for, where -1 is any. Both are empty unless the file has an index of ids.
  std::set<int32_t> cpus;
  std::set<int32_t> tids;

  bool is_dummy() const {
    return attr.type == PERF_TYPE_SOFTWARE && attr.config == PERF_COUNT_SW_DUMMY;
  }
  // The name, or else perf's usual one for the attr.
  std::string DisplayName() const;
};

// The events of a perf.data, and which of them a record belongs to.
class PerfEventTable {
 public:
  // `ids` has 8 bytes for each. Invalidates pointers to events.
  void Add(std::string_view attr, std::string_view ids, ByteOrder order);

  std::vector<PerfEvent>& all() { return events_; }
  PerfEvent* ById(uint64_t id) {
    const uint64_t slot = id - first_id_;
    if (slot < near_ids_.size() && near_ids_[static_cast<size_t>(slot)] != 0) {
      return &events_[near_ids_[static_cast<size_t>(slot)] - 1];
    }
    return ByFarId(id);
  }

  // Null for a sample of no known event. What else has an unknown id, as the records that perf
  // makes up itself do, is laid out like the first event's.
  PerfEvent* Find(const PerfRecordHeader& header, std::string_view record) {
    if (events_.size() <= 1) return events_.empty() ? nullptr : events_.data();
    // perf sees to it that the id is in the same place for all events.
    const std::optional<uint64_t> id = events_.front().parser.Id(record);
    PerfEvent* event = id ? ById(*id) : nullptr;
    return event != nullptr || header.type == PERF_RECORD_SAMPLE ? event : events_.data();
  }

 private:
  PerfEvent* ByFarId(uint64_t id);

  std::vector<PerfEvent> events_;
  // The kernel numbers events in a row, so nearly all ids index this: one more than the event's
  // index, or 0.
  uint64_t first_id_ = 0;
  std::vector<uint32_t> near_ids_;
  std::unordered_map<uint64_t, uint32_t> far_ids_;
};

}  // namespace kmem
