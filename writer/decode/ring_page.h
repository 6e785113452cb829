#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "kmem/writer/decode/event_parts.h"

namespace kmem {

// What tracefs's events/header_page says.
struct RingPageFormat {
  uint32_t word_bytes = 8;  // The kernel's long, whatever the recorder's is.
  uint32_t commit_offset = 8;
  uint32_t data_offset = 16;
  uint32_t page_bytes = 4096;  // Header included: what to read from trace_pipe_raw at a time.
};

// Throws Error if `text` is no header_page.
RingPageFormat ParseHeaderPage(std::string_view text);

// How much of the page that `start` begins is its header, its records and its count of losses.
uint64_t RingPageBytesInUse(std::string_view start, const RingPageFormat& format, ByteOrder order);

struct RingRecord {
  uint64_t time_ns = 0;
  std::string_view payload;  // Into the page.
};

// Walks one page of an ftrace ring buffer, which must outlive it.
class RingPageReader {
 public:
  RingPageReader(std::string_view page, const RingPageFormat& format, ByteOrder order);

  // Before Next, the time of the page; then that of the latest record.
  uint64_t time_ns() const { return time_ns_; }
  // Events were overwritten before this page. The count is there if the page had room for it.
  bool missed_events() const { return missed_events_; }
  std::optional<uint64_t> missed_count() const { return missed_count_; }

  // False at the end of the page, or where it stops making sense.
  bool Next(RingRecord& record);
  bool damaged() const { return damaged_; }

 private:
  bool Fail();

  std::string_view rest_;
  ByteOrder order_;
  uint64_t time_ns_ = 0;
  bool missed_events_ = false;
  std::optional<uint64_t> missed_count_;
  bool damaged_ = false;
};

}  // namespace kmem
