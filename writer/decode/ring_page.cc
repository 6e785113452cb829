#include "kmem/writer/decode/ring_page.h"

#include "kmem/format/bytes.h"
#include "kmem/format/error.h"
#include "kmem/writer/decode/tracepoint_format.h"

namespace kmem {
namespace {

// In the page's commit word, above its count of bytes.
constexpr uint64_t kRingMissedEvents = uint64_t{1} << 31;
constexpr uint64_t kRingMissedCountStored = uint64_t{1} << 30;

// A record starts with 5 bits of type and 27 of time. Types 1 to 28 are a length in words.
constexpr unsigned kRingDeltaBits = 27;
constexpr uint32_t kRingLongRecord = 0;
constexpr uint32_t kRingPadding = 29;
constexpr uint32_t kRingTimeExtend = 30;
constexpr uint32_t kRingTimeStamp = 31;

// An absolute stamp has only the low 59 bits of the time.
uint64_t CompleteRingStamp(uint64_t stamp, uint64_t earlier_ns) {
  constexpr uint64_t kWrap = uint64_t{1} << 59;
  const uint64_t high = earlier_ns & ~(kWrap - 1);
  stamp |= high;
  return high != 0 && stamp < earlier_ns ? stamp + kWrap : stamp;
}

}  // namespace

RingPageFormat ParseHeaderPage(std::string_view text) {
  RingPageFormat format{.word_bytes = 0, .page_bytes = 0};
  for (const FormatField& field : ParseFormatFields(text)) {
    if (field.name == "commit") {
      format.word_bytes = field.size;
      format.commit_offset = field.offset;
    } else if (field.name == "data") {
      format.data_offset = field.offset;
      format.page_bytes = field.offset + field.size;
    }
  }
  if ((format.word_bytes != 4 && format.word_bytes != 8) || format.commit_offset < 8 ||
      format.commit_offset + format.word_bytes > format.data_offset ||
      format.page_bytes <= format.data_offset) {
    throw Error("header_page does not describe a ring-buffer page");
  }
  return format;
}

uint64_t RingPageBytesInUse(std::string_view start, const RingPageFormat& format, ByteOrder order) {
  if (start.size() < format.data_offset) return format.data_offset;
  const uint64_t commit =
      LoadUnsigned(start.data() + format.commit_offset, format.word_bytes, order);
  return format.data_offset + (commit & (kRingMissedCountStored - 1)) +
         ((commit & kRingMissedCountStored) != 0 ? format.word_bytes : 0);
}

RingPageReader::RingPageReader(std::string_view page, const RingPageFormat& format, ByteOrder order)
    : order_(order) {
  if (page.size() < format.data_offset) {
    Fail();
    return;
  }
  time_ns_ = Load<uint64_t>(page.data(), order);
  const uint64_t commit =
      LoadUnsigned(page.data() + format.commit_offset, format.word_bytes, order);
  const auto length = static_cast<size_t>(commit & (kRingMissedCountStored - 1));
  const std::string_view data = page.substr(format.data_offset);
  if (length > data.size()) {
    Fail();
    return;
  }
  rest_ = data.substr(0, length);
  missed_events_ = (commit & kRingMissedEvents) != 0;
  if (missed_events_ && (commit & kRingMissedCountStored) != 0 &&
      length + format.word_bytes <= data.size()) {
    missed_count_ = LoadUnsigned(data.data() + length, format.word_bytes, order);
  }
}

bool RingPageReader::Fail() {
  damaged_ = true;
  rest_ = {};
  return false;
}

bool RingPageReader::Next(RingRecord& record) {
  while (!rest_.empty()) {
    if (rest_.size() < 4) return Fail();
    const auto header = Load<uint32_t>(rest_.data(), order_);
    const bool big = order_ == ByteOrder::kBig;
    const uint32_t type = big ? header >> kRingDeltaBits : header & 31;
    const uint64_t delta = big ? header & ((1U << kRingDeltaBits) - 1) : header >> 5;
    if (type == kRingPadding && delta == 0) break;  // The rest of the page is unused.
    if (rest_.size() < 8) return Fail();
    const uint64_t word = Load<uint32_t>(rest_.data() + 4, order_);

    if (type == kRingTimeExtend || type == kRingTimeStamp) {
      const uint64_t wide = word << kRingDeltaBits | delta;
      time_ns_ = type == kRingTimeExtend ? time_ns_ + wide : CompleteRingStamp(wide, time_ns_);
      rest_.remove_prefix(8);
      continue;
    }
    const bool has_length = type == kRingLongRecord || type == kRingPadding;
    const uint64_t size = 4 + (has_length ? (word + 3) & ~uint64_t{3} : uint64_t{4} * type);
    if (size < 8 || size > rest_.size()) return Fail();
    time_ns_ += delta;
    record = {time_ns_, rest_.substr(0, static_cast<size_t>(size)).substr(has_length ? 8 : 4)};
    rest_.remove_prefix(static_cast<size_t>(size));
    if (type != kRingPadding) return true;
  }
  rest_ = {};
  return false;
}

}  // namespace kmem
