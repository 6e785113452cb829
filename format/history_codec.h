#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/history_record.h"

namespace kmem {

// The content of a history member.
struct HistoryMember {
  uint64_t sequence = 0;  // Among history members, so that a reader knows when one is missing.
  std::vector<HistoryRecord> records;
};

std::string EncodeHistory(uint64_t sequence, std::span<const HistoryRecord> records);
// Throws Error for malformed bytes.
HistoryMember DecodeHistory(std::string_view bytes);
// How many records DecodeHistory would give, without building them.
size_t CountHistoryRecords(std::string_view bytes);

}  // namespace kmem
