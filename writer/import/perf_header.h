#pragma once

#include <cstdint>
#include <vector>

#include "kmem/writer/import/perf_description.h"

namespace kmem {

// The start of a perf.data.
struct PerfHeader {
  struct Section {
    uint64_t offset = 0;
    uint64_t size = 0;
  };

  // Throws Error, naming the file, if it is cut or makes no sense.
  explicit PerfHeader(const ImportJob& job);

  // Throws Error, naming the file, if they cannot be read.
  void ReadEvents(const ImportJob& job, PerfDescription& description) const;
  // The table of features follows the last record. False if it is not at `offset`.
  bool ReadFeatures(const ImportJob& job, uint64_t offset, PerfDescription& description) const;

  ByteOrder order = ByteOrder::kLittle;
  bool is_pipe = false;
  bool unfinished = false;  // perf was killed before it could write the size of the data.
  uint64_t attr_entry_bytes = 0;
  Section attrs;
  Section data;  // To the end of the file, if the size is not known.
  Section event_types;
  std::vector<uint64_t> features;
};

}  // namespace kmem
