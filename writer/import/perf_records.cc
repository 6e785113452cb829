#include "kmem/writer/import/perf_records.h"

#include <fmt/core.h>
#include <linux/perf_event.h>

#include <algorithm>

#include "kmem/format/bytes.h"
#include "kmem/io/file.h"
#include "kmem/writer/decode/run_heap.h"

namespace kmem {
namespace {

// The records that perf itself writes.
enum PerfToolRecord : uint8_t {
  kToolAttr = 64,
  kToolEventType = 65,
  kToolTracingData = 66,
  kToolBuildId = 67,
  kToolIdIndex = 69,
  kToolAuxTrace = 71,
  kToolEventUpdate = 78,
  kToolFeature = 80,
  kToolCompressed = 81,
  kToolCompressed2 = 83,
};

// The whole record that `bytes` starts with; empty if it is cut or is none.
std::string_view LeadingPerfRecord(std::string_view bytes, ByteOrder order) {
  if (bytes.size() < PerfRecordHeader::kBytes) return {};
  const auto header = PerfRecordHeader::At(bytes.data(), order);
  const bool whole =
      header.type != 0 && header.size >= PerfRecordHeader::kBytes && header.size <= bytes.size();
  return whole ? std::string_view(bytes.data(), header.size) : std::string_view();
}

inline std::string_view PeekPerfRecord(FileCursor& cursor, ByteOrder order) {
  const std::string_view start = cursor.Peek(PerfRecordHeader::kBytes);
  if (start.size() < PerfRecordHeader::kBytes) return {};
  return LeadingPerfRecord(cursor.Peek(PerfRecordHeader::At(start.data(), order).size), order);
}

std::string ReversedPerfRecords(std::string_view records, ByteOrder order) {
  std::string reversed(records.size(), '\0');
  for (std::string_view record; !(record = LeadingPerfRecord(records, order)).empty();) {
    records.remove_prefix(record.size());
    record.copy(&reversed[records.size()], record.size());
  }
  return reversed;
}

}  // namespace

[[gnu::always_inline]] inline bool PerfRecords::Identify(std::string_view bytes, Record& record) {
  record.header = PerfRecordHeader::At(bytes.data(), description_.order());
  record.bytes = bytes;
  record.event = description_.events().Find(record.header, bytes);
  if (record.event == nullptr) return false;
  const std::optional<uint64_t> time_ns = record.event->parser.Time(bytes);
  if (time_ns && *time_ns != UINT64_MAX) record.time_ns = *time_ns;
  return true;
}

PerfRecords::ScanResult PerfRecords::Scan(uint64_t offset, uint64_t size, const Visitor& preview) {
  const ByteOrder order = description_.order();
  FileCursor cursor(job_.file, offset, size);
  while (true) {
    const std::string_view bytes = PeekPerfRecord(cursor, order);
    if (bytes.empty()) break;
    const auto type = Load<uint32_t>(bytes.data(), order);
    uint64_t trailing = 0;
    if (type < kToolAttr) {
      ScanKernelRecord(bytes, cursor.offset(), false, preview);
    } else if (type == kToolCompressed || type == kToolCompressed2) {
      ScanCompressed(type, bytes, preview);
    } else {
      result_.wraps.EndStretch();
      trailing = ScanToolRecord(type, bytes, cursor.offset());
    }
    if (trailing > cursor.remaining() - bytes.size()) break;
    cursor.Skip(bytes.size() + trailing);
  }
  // Records of one time keep the order of their runs, which must therefore be turned round too.
  for (auto first = runs_.begin(); first != runs_.end();) {
    const auto end =
        std::find_if(first, runs_.end(), [](const Extent& run) { return !run.backward; });
    std::reverse(first, end);
    first = end == runs_.end() ? end : end + 1;
  }
  result_.end_offset = cursor.offset();
  result_.reached_end = cursor.offset() - offset == size;
  if (!unpacked_.empty() && result_.reached_end) {
    job_.NoteDamage("the perf.data's compressed records end within a record");
  }
  return result_;
}

void PerfRecords::ScanKernelRecord(std::string_view bytes, uint64_t offset, bool unpacked,
                                   const Visitor& preview) {
  Record record{.time_ns = last_time_ns_};
  if (!Identify(bytes, record)) {
    ++result_.unowned_records;
    return;
  }
  if (record.header.type == PERF_RECORD_SAMPLE) {
    ++record.event->samples;
  } else {
    preview(record);
  }
  result_.wraps.Add(*record.event, bytes, record.time_ns);
  AddToRuns(record, offset, unpacked);
  last_time_ns_ = record.time_ns;
}

void PerfRecords::AddToRuns(const Record& record, uint64_t offset, bool unpacked) {
  // A file in no order at all would need memory for each record. Past a limit, short runs are let
  // go out of order; the capture then counts those events as late.
  constexpr size_t kManyRuns = size_t{1} << 18;
  constexpr uint64_t kShortRunBytes = uint64_t{64} << 10;
  const bool backward = record.event->attr.write_backward && record.time_ns != 0;
  if (!runs_.empty()) {
    Extent& run = runs_.back();
    const bool is_short = run.size < kShortRunBytes;
    const bool in_order =
        backward ? is_short && record.time_ns <= last_time_ns_ : record.time_ns >= last_time_ns_;
    if (run.unpacked == unpacked && run.backward == backward && run.offset + run.size == offset &&
        (in_order || (runs_.size() >= kManyRuns && is_short))) {
      run.size += record.bytes.size();
      if (backward) run.first_ns = record.time_ns;
      return;
    }
  }
  runs_.push_back({record.time_ns, offset, record.bytes.size(), unpacked, backward});
}

// Returns how many bytes follow the record without being counted in its size.
uint64_t PerfRecords::ScanToolRecord(uint32_t type, std::string_view bytes, uint64_t offset) {
  const ByteOrder order = description_.order();
  ByteCursor cursor(bytes.substr(PerfRecordHeader::kBytes), "it", order);
  uint64_t feature = 0;
  try {
    switch (type) {
      case kToolAttr: {
        ByteCursor start = cursor;
        start.U32();
        const uint32_t attr_bytes = std::max<uint32_t>(start.U32(), PERF_ATTR_SIZE_VER0);
        const std::string_view attr = cursor.Take(attr_bytes);
        // The records so far would be told apart differently in the second pass.
        if (description_.events().all().size() == 1 &&
            description_.events().all()[0].samples != 0) {
          throw Error("it adds an event after the samples began");
        }
        description_.events().Add(attr, cursor.rest(), order);
        return 0;
      }
      case kToolEventType:
        description_.AddEventType(cursor.rest());
        return 0;
      case kToolTracingData: {
        const uint32_t size = cursor.U32();
        description_.ReadTracingData(offset + bytes.size(), size);
        return size;
      }
      case kToolBuildId:
        description_.AddBuildId(bytes);
        return 0;
      case kToolIdIndex:
        description_.AddIdIndex(cursor.rest());
        return 0;
      case kToolEventUpdate: {
        constexpr uint64_t kNameUpdate = 2;
        if (cursor.U64() != kNameUpdate) return 0;
        PerfEvent* event = description_.events().ById(cursor.U64());
        if (event != nullptr) event->name = cursor.CString();
        return 0;
      }
      case kToolFeature:
        feature = cursor.U64();
        break;
      default:
        ++result_.other_records[std::min<uint32_t>(type, UINT16_MAX)];
        return type == kToolAuxTrace ? cursor.U64() : 0;
    }
  } catch (const Error& error) {
    job_.NoteDamage(
        fmt::format("a record of type {} in the perf.data is damaged: {}", type, error.what()));
    return 0;
  }
  description_.ReadFeature(feature, offset + bytes.size() - cursor.remaining(), cursor.remaining());
  return 0;
}

// All compressed records make one zstd stream, and a record inside may span two of them.
void PerfRecords::ScanCompressed(uint32_t type, std::string_view bytes, const Visitor& preview) {
  bytes.remove_prefix(PerfRecordHeader::kBytes);
  if (type == kToolCompressed2 && bytes.size() >= 8) {
    const auto size = Load<uint64_t>(bytes.data(), description_.order());
    bytes = bytes.substr(8, static_cast<size_t>(std::min<uint64_t>(size, bytes.size())));
  }
  if (!zstd_) {
    zstd_.emplace();
    spool_ = MakeTemporaryFile();
  }
  zstd_->Feed(bytes);
  while (zstd_->AppendSome(unpacked_)) ScanUnpacked(preview);
  if (zstd_->failed()) {
    job_.NoteDamage(
        "the perf.data's compressed records are damaged; the events before the damage are kept");
  }
}

void PerfRecords::ScanUnpacked(const Visitor& preview) {
  constexpr uint64_t kHighestRatio = 4096;
  const ByteOrder order = description_.order();
  size_t used = 0;
  while (true) {
    const std::string_view bytes =
        LeadingPerfRecord(std::string_view(unpacked_).substr(used), order);
    if (bytes.empty()) break;
    const auto type = Load<uint32_t>(bytes.data(), order);
    if (type < kToolAttr) {
      ScanKernelRecord(bytes, spooled_bytes_ + used, true, preview);
    } else {
      ++result_.other_records[std::min<uint32_t>(type, UINT16_MAX)];
    }
    used += bytes.size();
  }
  WriteAll(spool_.get(), std::string_view(unpacked_).substr(0, used),
           "the temporary file for unpacked records");
  spooled_bytes_ += used;
  unpacked_.erase(0, used);
  // No record is that long, so what is left is none.
  if (unpacked_.size() > UINT16_MAX || spooled_bytes_ / kHighestRatio > job_.file.size()) {
    zstd_->Abandon();
  }
}

[[gnu::flatten]] bool PerfRecords::NextInRun(FileCursor& cursor, Record& record) {
  const std::string_view bytes = PeekPerfRecord(cursor, description_.order());
  cursor.Skip(bytes.size());
  return !bytes.empty() && Identify(bytes, record);
}

void PerfRecords::ForEachInTimeOrder(const Visitor& visit) {
  struct Reader {
    FileCursor cursor;
    Record next;
  };
  struct OpenRun {
    uint64_t time_ns;
    uint32_t sequence;
    Reader* reader;
  };
  const std::optional<InputFile> spool =
      spool_ ? std::optional(InputFile(std::move(spool_), job_.file.name())) : std::nullopt;

  std::vector<uint32_t> by_time(runs_.size());
  for (uint32_t i = 0; i < by_time.size(); ++i) by_time[i] = i;
  std::stable_sort(by_time.begin(), by_time.end(),
                   [&](uint32_t a, uint32_t b) { return runs_[a].first_ns < runs_[b].first_ns; });

  std::map<uint32_t, std::unique_ptr<Reader>> readers;
  RunHeap<OpenRun> heap;
  const auto visit_before = [&](uint64_t time_ns, uint32_t sequence) {
    while (heap.HasRecordBy(time_ns)) {
      OpenRun& run = heap.top();
      if (run.time_ns == time_ns && run.sequence > sequence) return;
      visit(run.reader->next);
      if (NextInRun(run.reader->cursor, run.reader->next)) {
        run.time_ns = run.reader->next.time_ns;
        heap.Advanced();
      } else {
        readers.erase(run.sequence);
        heap.Pop();
      }
    }
  };
  for (const uint32_t index : by_time) {
    const Extent& extent = runs_[index];
    visit_before(extent.first_ns, index);
    // One run is open for each CPU, and there may be thousands.
    const size_t buffer_bytes = heap.size() < 64 ? 64 << 10 : 4 << 10;
    const InputFile& file = extent.unpacked ? *spool : job_.file;
    std::unique_ptr<Reader> reader(
        new Reader{FileCursor(file, extent.offset, extent.size, description_.order(), buffer_bytes),
                   {.time_ns = extent.first_ns}});
    if (extent.backward) {
      reader->cursor.Substitute(
          ReversedPerfRecords(file.Read(extent.offset, extent.size), description_.order()));
    }
    if (!NextInRun(reader->cursor, reader->next)) continue;
    heap.Push({reader->next.time_ns, index, reader.get()});
    readers[index] = std::move(reader);
  }
  visit_before(UINT64_MAX, UINT32_MAX);
}

}  // namespace kmem
