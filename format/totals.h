#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "kmem/format/batch.h"

namespace kmem {

// How many events a capture holds. Its end member states them, so that nobody need count.
struct EventTotals {
  std::map<SchemaId, uint64_t> by_schema;  // Within the recording's scope.
  uint64_t other_tasks = 0;
  uint64_t late = 0;  // Older than an event of an earlier chunk.
  std::optional<uint64_t> first_ns;
  std::optional<uint64_t> last_ns;

  uint64_t total() const;  // Within the recording's scope.
  void Add(const Batch& batch);
  void Add(const EventTotals& later);

  bool operator==(const EventTotals&) const = default;
};

}  // namespace kmem
