#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "kmem/format/intern_table.h"
#include "kmem/writer/collector.h"
#include "kmem/writer/decode/perf_record.h"
#include "kmem/writer/decode/tracepoint_format.h"

namespace kmem {

// Most tracepoint samples repeat an earlier one but for the time, task and address. This knows
// them by their raw bytes, which is several times quicker than to decode and intern them again.
class SampleMemo {
 public:
  static constexpr size_t kPayloadWords = 32;

  // Which bytes count in the payloads of one event.
  struct Kind {
    Kind(SchemaId schema_id, const TracepointFormat& format);

    SchemaId schema;
    size_t fixed_bytes;
    std::array<uint64_t, kPayloadWords> mask{};
  };

  // It starts afresh whenever the samples that it knows would pass `most_bytes`.
  explicit SampleMemo(size_t most_bytes) : most_words_(most_bytes / 8) {}

  // What the caller stored here for a sample like this one, or else a blank to fill in. It lasts
  // until the next call. `sample` is as ParseSample left it. Null for a payload that is too short,
  // or too long to be worth it.
  Collector::Likeness* Find(const Kind& kind, const PerfSample& sample);

 private:
  struct Entry {
    uint32_t first_word = 0;
    uint32_t words = 0;
    Collector::Likeness likeness;
  };

  size_t most_words_;
  InternTable table_;
  std::vector<Entry> entries_;
  std::vector<uint64_t> words_;  // Of all keys.
};

}  // namespace kmem
