#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "kmem/format/bytes.h"
#include "kmem/format/history_record.h"
#include "kmem/format/schema.h"
#include "kmem/writer/decode/event_parts.h"

// The records of perf_event_open(2), from a ring buffer or a perf.data of either byte order. A
// `record` below is a whole one, header included.
namespace kmem {

// What matters here of a perf_event_attr. For its own events, a recorder need set only
// sample_type and sample_id_all.
struct PerfAttr {
  uint32_t type = 0;
  uint64_t config = 0;
  uint64_t sample_type = 0;
  uint64_t read_format = 0;
  uint64_t branch_sample_type = 0;
  uint64_t sample_regs_user = 0;
  uint64_t sample_regs_intr = 0;
  uint64_t sample_period = 0;  // 0 when sampling by frequency.
  bool sample_id_all = false;
  bool write_backward = false;  // New records overwrite the oldest, and are read newest first.
  std::optional<int32_t> clock_id;
};

// Takes an attr of any length from the first (64 bytes) on. Throws Error for a shorter one.
PerfAttr ParsePerfAttr(std::string_view bytes, ByteOrder order);

struct PerfRecordHeader {
  static constexpr size_t kBytes = 8;

  uint32_t type = 0;
  uint16_t misc = 0;
  uint16_t size = 0;

  // `at` must have kBytes.
  static PerfRecordHeader At(const char* at, ByteOrder order) {
    return {Load<uint32_t>(at, order), Load<uint16_t>(at + 4, order),
            Load<uint16_t>(at + 6, order)};
  }
};

// What the attr does not ask for keeps its default. The views point into the record.
struct PerfSample {
  uint64_t time_ns = 0;
  uint32_t cpu = kUnknownCpu;
  int32_t pid = kUnknownPid;
  int32_t tid = kUnknownPid;
  uint32_t cpumode = 0;
  uint64_t ip = 0;
  uint64_t addr = 0;
  uint64_t phys_addr = 0;
  uint64_t period = 0;
  uint64_t weight = 0;
  uint64_t weight2 = 0;
  uint64_t weight3 = 0;
  uint64_t data_src = 0;
  std::string_view callchain;  // 8 bytes an entry.
  std::string_view raw;        // For TracepointFormat::Decode.
};

// Reads the records of one attr.
class PerfRecordParser {
 public:
  PerfRecordParser(const PerfAttr& attr, ByteOrder order);

  // Each works on a SAMPLE and, with sample_id_all, on any other record of the kernel's. Empty if
  // the record does not hold it.
  std::optional<uint64_t> Time(std::string_view record) const {
    return WordAt(Find(record, time_));
  }
  std::optional<uint64_t> Id(std::string_view record) const { return WordAt(Find(record, id_)); }
  std::optional<uint32_t> Cpu(std::string_view record) const {
    return HalfWordAt(Find(record, cpu_), 0);
  }
  std::optional<uint32_t> Tid(std::string_view record) const {
    return HalfWordAt(Find(record, task_), 4);
  }

  // False if the record is too short for what the attr promises.
  bool ParseSample(std::string_view record, PerfSample& sample) const;

  // Sets the time, CPU, task and both stacks of `parts`.
  void FillContext(const PerfSample& sample, EventParts& parts) const;

  // For samples that are no tracepoint's: their schema, and parts.values to go with it.
  Schema SampleSchema(SchemaId id, std::string name) const;
  void FillSampleValues(const PerfSample& sample, EventParts& parts) const;

  // COMM, FORK, EXIT, MMAP, MMAP2, LOST and LOST_SAMPLES; empty for any other type. The time is 0
  // if the record has none. A mapping of the kernel's has pid -1. Throws Error if it is too short.
  std::optional<HistoryRecord> ParseHistory(std::string_view record) const;

 private:
  // Where an 8-byte member lies: from the start of a sample, and from the end of other records.
  struct Position {
    uint32_t in_sample = 0;  // 0 if absent.
    uint32_t from_end = 0;
  };

  const char* Find(std::string_view record, Position position) const {
    constexpr uint32_t kSampleType = 9;
    const bool is_sample = Load<uint32_t>(record.data(), order_) == kSampleType;
    const size_t distance = is_sample ? position.in_sample : position.from_end;
    if (distance == 0 || distance + 8 > record.size()) return nullptr;
    return record.data() + (is_sample ? distance : record.size() - distance);
  }
  std::optional<uint64_t> WordAt(const char* at) const {
    if (at == nullptr) return std::nullopt;
    return Load<uint64_t>(at, order_);
  }
  std::optional<uint32_t> HalfWordAt(const char* at, size_t offset) const {
    if (at == nullptr) return std::nullopt;
    return Load<uint32_t>(at + offset, order_);
  }

  PerfAttr attr_;
  ByteOrder order_;
  Position time_;
  Position id_;
  Position cpu_;
  Position task_;
};

}  // namespace kmem
