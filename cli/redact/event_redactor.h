#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <functional>
#include <vector>

#include "kmem/cli/redact/code_map.h"
#include "kmem/cli/redact/data_map.h"
#include "kmem/cli/redact/schema_rules.h"
#include "kmem/format/batch.h"

namespace kmem {

// Builds new batches from old. It copies nothing that no chosen event refers to, since a batch's
// tables also hold user stacks, the strings of dropped fields, and what lies outside --time.
class EventRedactor {
 public:
  // All must outlive it.
  EventRedactor(const Capture& capture, CodeMap& code, DataMap& data, StandIns& stand_ins,
                Tally& tally);

  const std::vector<Schema>& schemas() const { return schemas_; }

  // Calls `emit` for the events of `batch` that lie in `range`, unless there are none.
  void Redact(const Batch& batch, TimeRange range, const std::function<void(const Batch&)>& emit);

 private:
  void ForgetShapes(const Batch& batch);
  uint32_t AddShape(const Batch& batch, const Shape& shape, uint64_t time_ns);
  uint32_t AddStack(std::span<const uint64_t> frames, uint64_t time_ns);
  uint64_t MapValue(const Batch& batch, FieldRule rule, uint64_t value, uint64_t time_ns);

  const History& history_;
  CodeMap& code_;
  DataMap& data_;
  StandIns& stand_ins_;
  Tally& tally_;
  std::vector<Schema> schemas_;
  std::vector<std::vector<SchemaRules::Source>> sources_;  // As schemas_.
  std::vector<uint32_t> positions_;                        // In those two, by schema id.

  Batch out_;
  // By their index in the old batch: one more than that in the new, or 0.
  std::vector<uint32_t> shapes_, stacks_, tasks_;
  boost::unordered_flat_map<uint64_t, uint64_t> strings_;  // By index and rule.
};

}  // namespace kmem
