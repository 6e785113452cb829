#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/analysis/lifetimes/cache_names.h"
#include "kmem/reader/capture.h"

// Reads the copies of /proc files in a capture's snapshots. Lines that are not data are skipped.
namespace kmem {

// A file's text when the recording started and when it ended; null where there is none.
struct ProcFilePair {
  const std::string* start = nullptr;
  const std::string* end = nullptr;

  bool both() const { return start != nullptr && end != nullptr; }
};
ProcFilePair FindProcFile(Capture& capture, std::string_view name);

struct ProcUsage {
  uint64_t count = 0;
  uint64_t bytes = 0;
};
using ProcUsageByName = std::map<std::string, ProcUsage>;

// Active objects, by ComparableCacheName.
ProcUsageByName ParseSlabinfo(std::string_view text);
// Areas that own pages, by "function" or "function [module]". Mappings of other memory are left
// out.
ProcUsageByName ParseVmallocinfo(std::string_view text, uint64_t page_size);
// By "file:line [module] func:name".
ProcUsageByName ParseAllocinfo(std::string_view text);
// The lines in kB, as bytes.
std::map<std::string, uint64_t> ParseMeminfo(std::string_view text);
// Free blocks by order, over all zones.
std::vector<uint64_t> ParseBuddyinfo(std::string_view text);

}  // namespace kmem
