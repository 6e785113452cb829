#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/history.h"

namespace kmem {

// The content of a history member.
struct HistoryMember {
  uint64_t sequence = 0;  // Among history members, so that a reader knows when one is missing.
  std::vector<HistoryRecord> records;
};

std::string EncodeHistory(uint64_t sequence, std::span<const HistoryRecord> records);
// Throws Error for malformed bytes.
HistoryMember DecodeHistory(std::string_view bytes);

// The same one record at a time, without allocating for each. It passes over the fields of those
// beyond `detail`, and gives a late record the latest time before it. Returns the sequence.
uint64_t ScanHistory(std::string_view bytes, HistoryDetail detail,
                     const std::function<void(HistoryRecord& record)>& visit);

}  // namespace kmem
