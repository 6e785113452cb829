#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/io/zstd_stream.h"
#include "kmem/writer/import/perf_description.h"
#include "kmem/writer/import/perf_wraps.h"

namespace kmem {

// The kernel's records of a perf.data, in time order.
//
// perf writes each CPU's buffer as one stretch, of any length, so sorting in memory would take as
// much as perf's own buffers did. Instead a first pass notes where the ordered runs lie, and a
// second merges them from the file. Compressed records are unpacked to a temporary file for that.
// The buffers of --overwrite come newest first, and are turned round in short runs.
class PerfRecords {
 public:
  struct Record {
    PerfRecordHeader header;
    std::string_view bytes;
    PerfEvent* event = nullptr;
    uint64_t time_ns = 0;  // Its own, or else that of the record before it.
  };
  using Visitor = std::function<void(const Record&)>;

  struct ScanResult {
    uint64_t end_offset = 0;  // Of the last whole record.
    bool reached_end = false;
    uint64_t unowned_records = 0;                // Of no known event.
    std::map<uint32_t, uint64_t> other_records;  // How many of each of perf's types went unused.
    PerfWrapFinder wraps;
  };

  PerfRecords(const ImportJob& job, PerfDescription& description)
      : job_(job), description_(description) {}

  // The first pass. It gives perf's own records to the description, counts each event's samples,
  // and shows `preview` every other record of the kernel's, in file order.
  ScanResult Scan(uint64_t offset, uint64_t size, const Visitor& preview);
  // The second.
  void ForEachInTimeOrder(const Visitor& visit);

 private:
  struct Extent {
    uint64_t first_ns;
    uint64_t offset;
    uint64_t size;
    bool unpacked;  // In the temporary file.
    bool backward;
  };

  bool Identify(std::string_view bytes, Record& record);
  bool NextInRun(FileCursor& cursor, Record& record);
  void ScanKernelRecord(std::string_view bytes, uint64_t offset, bool unpacked,
                        const Visitor& preview);
  void AddToRuns(const Record& record, uint64_t offset, bool unpacked);
  uint64_t ScanToolRecord(uint32_t type, std::string_view bytes, uint64_t offset);
  void ScanCompressed(uint32_t type, std::string_view bytes, const Visitor& preview);
  void ScanUnpacked(const Visitor& preview);

  const ImportJob& job_;
  PerfDescription& description_;
  ScanResult result_;
  std::vector<Extent> runs_;
  uint64_t last_time_ns_ = 0;

  std::optional<ZstdStream> zstd_;
  std::string unpacked_;  // Not yet in the temporary file: the start of a record.
  UniqueFd spool_;
  uint64_t spooled_bytes_ = 0;
};

}  // namespace kmem
