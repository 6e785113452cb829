#include "kmem/writer/import/perf_header.h"

#include <fmt/core.h>

#include "kmem/format/bytes.h"

namespace kmem {
namespace {

constexpr uint64_t kPerfPipeHeaderBytes = 16;
constexpr uint64_t kPerfOldestHeaderBytes = 72;  // Without features.
constexpr size_t kPerfFeatureBits = 256;
constexpr uint64_t kPerfSectionBytes = 16;

PerfHeader::Section TakePerfSection(FileCursor& cursor) { return {cursor.U64(), cursor.U64()}; }

// The bitmap is an array of the recorder's longs, and the file does not say how long they are. It
// matters only on a big-endian machine, where every recording has one of the first features.
std::vector<uint64_t> FeaturesInBitmap(std::string_view bitmap, ByteOrder order) {
  constexpr uint32_t kFirstFeatures = 0b1110;  // Tracing data, build-ids, host name.
  const bool wide = (Load<uint64_t>(bitmap.data(), order) >> 32 & 0b1000) == 0 &&
                    (Load<uint64_t>(bitmap.data(), order) & kFirstFeatures) != 0;
  const size_t word = wide ? 8 : 4;
  std::vector<uint64_t> features;
  for (size_t bit = 0; bit < kPerfFeatureBits; ++bit) {
    const uint64_t bits = LoadUnsigned(bitmap.data() + bit / (8 * word) * word, word, order);
    if ((bits >> bit % (8 * word) & 1) != 0) features.push_back(bit);
  }
  return features;
}

}  // namespace

bool StartsAsPerfData(std::string_view start) {
  return start.starts_with("PERFILE2") || start.starts_with("2ELIFREP") ||
         start.starts_with("PERFFILE");
}

PerfHeader::PerfHeader(const ImportJob& job) try {
  FileCursor cursor(job.file, 8, UINT64_MAX);
  // The oldest magic reads the same in either order, but the header's size does not.
  if (cursor.Peek(1).starts_with('\0')) order = ByteOrder::kBig;
  cursor.set_order(order);
  const uint64_t size = cursor.U64();
  is_pipe = size == kPerfPipeHeaderBytes;
  if (is_pipe) {
    data = {size, job.file.size() - size};
    return;
  }
  if (size < kPerfOldestHeaderBytes) throw Error("its size makes no sense");
  attr_entry_bytes = cursor.U64();
  attrs = TakePerfSection(cursor);
  data = TakePerfSection(cursor);
  event_types = TakePerfSection(cursor);
  if (size > kPerfOldestHeaderBytes) {
    features = FeaturesInBitmap(cursor.Take(kPerfFeatureBits / 8), order);
  }
  unfinished = data.size == 0;
  if (unfinished && data.offset < job.file.size()) data.size = job.file.size() - data.offset;
} catch (const Error& error) {
  throw job.Failure(
      fmt::format("the perf.data's header is unreadable ({}); copy the file again", error.what()));
}

void PerfHeader::ReadEvents(const ImportJob& job, PerfDescription& description) const try {
  if (is_pipe) return;
  if (attr_entry_bytes <= kPerfSectionBytes || attrs.size < attr_entry_bytes) {
    throw Error("there are none");
  }
  FileCursor cursor(job.file, attrs.offset, attrs.size, order);
  for (uint64_t count = attrs.size / attr_entry_bytes; count > 0; --count) {
    const std::string attr(cursor.Take(attr_entry_bytes - kPerfSectionBytes));
    const Section ids = TakePerfSection(cursor);
    description.events().Add(attr, FileCursor(job.file, ids.offset, ids.size).Take(ids.size),
                             order);
  }
  constexpr uint64_t kEventTypeBytes = 72;
  FileCursor types(job.file, event_types.offset, event_types.size);
  while (types.remaining() >= kEventTypeBytes) {
    description.AddEventType(types.Take(kEventTypeBytes));
  }
} catch (const Error& error) {
  throw job.Failure(fmt::format(
      "the perf.data's list of events is unreadable ({}); copy the file again", error.what()));
}

bool PerfHeader::ReadFeatures(const ImportJob& job, uint64_t offset,
                              PerfDescription& description) const {
  FileCursor table(job.file, offset, kPerfSectionBytes * features.size(), order);
  if (table.remaining() < kPerfSectionBytes * features.size()) return false;
  if (unfinished && !features.empty()) {
    const auto first = Load<uint64_t>(table.Peek(8).data(), order);
    if (first <= offset || first - offset > kPerfSectionBytes * kPerfFeatureBits) return false;
  }
  for (const uint64_t feature : features) {
    const Section section = TakePerfSection(table);
    description.ReadFeature(feature, section.offset, section.size);
  }
  return true;
}

}  // namespace kmem
