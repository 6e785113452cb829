#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kmem/writer/import/importers.h"
#include "kmem/writer/import/tracing_data.h"

namespace kmem {

// All of a trace.dat, version 6 or 7, but its ring-buffer pages.
struct TraceDatHeader {
  struct CpuData {
    uint32_t cpu = 0;
    uint64_t offset = 0;
    uint64_t size = 0;
  };
  // What one tracefs instance recorded.
  struct Buffer {
    std::string name;  // Empty for the top one.
    std::string clock;
    uint32_t page_bytes = 0;  // Of a sub-buffer. Version 6 gives only the top instance's.
    bool compressed = false;
    std::vector<CpuData> cpus;
  };

  TracingData tracing;
  std::string kallsyms;
  std::string saved_cmdlines;
  std::string uname;
  std::string tool_version;
  std::optional<uint64_t> unix_offset_us;
  std::vector<std::string> cpu_stats;  // per_cpu/cpuN/stats, after "Buffer: NAME" for an instance.
  std::vector<Buffer> buffers;
};

// Throws Error, naming the file, if any of it is unreadable.
TraceDatHeader ReadTraceDatHeader(const ImportJob& job);

// Reads a compressed section or chunk: its two sizes, and its zstd. Throws Error if it is damaged.
std::string TakeTraceDatBlock(FileCursor& cursor);

}  // namespace kmem
