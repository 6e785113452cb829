#include "kmem/writer/import/trace_dat_header.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "kmem/format/bytes.h"
#include "kmem/format/limits.h"
#include "kmem/format/text.h"
#include "kmem/io/zstd_stream.h"

namespace kmem {
namespace {

// From kOptionHeaderFiles on, each is the offset of a version 7 section.
enum TraceDatOption : uint8_t {
  kOptionDone = 0,
  kOptionDate = 1,
  kOptionCpuStats = 2,
  kOptionBuffer = 3,
  kOptionTraceClock = 4,
  kOptionUname = 5,
  kOptionToolVersion = 9,
  kOptionHeaderFiles = 16,
  kOptionFtraceFormats = 17,
  kOptionEventFormats = 18,
  kOptionKallsyms = 19,
  kOptionCmdlines = 21,
};

constexpr size_t kTraceDatTagBytes = 10;
constexpr size_t kMaxTraceDatBuffers = 64;

// tracefs's trace_clock lists all clocks, and has the chosen one in brackets.
std::string ChosenTraceClock(std::string_view text) {
  const size_t open = text.find('[');
  if (open == std::string_view::npos) return {};
  return std::string(text.substr(open + 1, text.find(']', open) - open - 1));
}

class TraceDatHeaderReader {
 public:
  explicit TraceDatHeaderReader(const InputFile& file) : file_(file) {}

  TraceDatHeader Read() {
    FileCursor cursor(file_, 0, UINT64_MAX);
    header_.tracing.ReadPreamble(cursor);
    if (header_.tracing.version == "6") {
      ReadVersion6(cursor);
    } else if (header_.tracing.version == "7") {
      ReadVersion7(cursor);
    } else {
      throw Error(
          "its version is not 6 or 7; try `trace-cmd convert --file-version 7 -o NEW -i FILE`");
    }
    if (!header_.tracing.ring_page) throw Error("header_page is missing");
    return std::move(header_);
  }

 private:
  ByteOrder order() const { return header_.tracing.byte_order; }

  void ReadVersion6(FileCursor& cursor) {
    header_.tracing.ReadHeaderFiles(cursor);
    header_.tracing.ReadFtraceFormats(cursor);
    header_.tracing.ReadEventFormats(cursor);
    header_.kallsyms = cursor.Take(cursor.U32());
    cursor.Skip(cursor.U32());  // The formats of trace_printk.
    header_.saved_cmdlines = cursor.Take(cursor.U64());
    const uint32_t cpus = cursor.U32();
    while (cursor.Peek(kTraceDatTagBytes).starts_with("options  ")) {
      cursor.Skip(kTraceDatTagBytes);
      while (const uint16_t option = cursor.U16()) ReadOption(option, cursor.Take(cursor.U32()));
    }
    ReadVersion6Buffer(cursor.offset(), cpus, "");
    for (const auto& [offset, name] : version6_instances_) ReadVersion6Buffer(offset, cpus, name);
  }

  void ReadVersion6Buffer(uint64_t offset, uint32_t cpus, const std::string& name) {
    FileCursor cursor(file_, offset, UINT64_MAX, order());
    if (!cursor.Take(kTraceDatTagBytes).starts_with("flyrecord")) {
      throw Error("it holds no binary events; a latency tracer's text is not imported");
    }
    if (cpus > limits::kCpus) throw Error("it has too many CPUs");
    TraceDatHeader::Buffer buffer{.name = name,
                                  .page_bytes = header_.tracing.ring_page->page_bytes};
    for (uint32_t cpu = 0; cpu < cpus; ++cpu) {
      buffer.cpus.push_back({cpu, cursor.U64(), cursor.U64()});
    }
    if (has_clock_ && cursor.remaining() >= 8) {
      constexpr uint64_t kLongestClockList = 1024;
      const uint64_t size = cursor.U64();
      if (size <= std::min(kLongestClockList, cursor.remaining())) {
        buffer.clock = ChosenTraceClock(cursor.Take(size));
      }
    }
    header_.buffers.push_back(std::move(buffer));
  }

  void ReadVersion7(FileCursor& cursor) {
    const std::string compression(cursor.CString());
    if (compression != "none" && compression != "zstd") {
      throw Error(
          "it is not compressed with zstd; try `trace-cmd convert --compression zstd -o NEW -i "
          "FILE`");
    }
    cursor.CString();  // The compressor's version.
    for (uint64_t next = cursor.U64(); next != 0;) {
      const std::string section = ReadSection(next);
      ByteCursor options(section, "a list of options", order());
      uint16_t option = options.U16();
      for (; option != kOptionDone; option = options.U16()) {
        ReadOption(option, options.Take(options.U32()));
      }
      options.U32();
      next = options.U64();
    }
  }

  // Steps over a section's id, flags and description. Returns whether it is compressed.
  static bool TakeSectionStart(FileCursor& cursor) {
    cursor.U16();
    const bool compressed = (cursor.U16() & 1) != 0;
    cursor.U32();
    return compressed;
  }

  std::string ReadSection(uint64_t offset) {
    constexpr size_t kMostSections = 256;
    if (!sections_read_.insert(offset).second || sections_read_.size() > kMostSections) {
      throw Error("its sections form a loop");
    }
    FileCursor cursor(file_, offset, UINT64_MAX, order());
    const bool compressed = TakeSectionStart(cursor);
    const uint64_t size = cursor.U64();
    return compressed ? TakeTraceDatBlock(cursor) : std::string(cursor.Take(size));
  }

  void ReadOption(uint16_t option, std::string_view data) {
    ByteCursor cursor(data, "an option", order());
    const std::string_view text = Trim(data.substr(0, data.find('\0')));
    if (option == kOptionDate) header_.unix_offset_us = ParseNumber(text);
    if (option == kOptionCpuStats) header_.cpu_stats.emplace_back(text);
    if (option == kOptionTraceClock) has_clock_ = true;
    if (option == kOptionUname) header_.uname = text;
    if (option == kOptionToolVersion) header_.tool_version = text;
    if (option == kOptionBuffer) ReadBufferOption(cursor);
    if (option >= kOptionHeaderFiles && option <= kOptionCmdlines &&
        header_.tracing.version == "7") {
      ReadDescription(option, cursor.U64());
    }
  }

  void ReadDescription(uint16_t option, uint64_t offset) {
    const InputFile section = InputFile::FromBytes(ReadSection(offset), file_.name());
    FileCursor cursor(section, 0, UINT64_MAX, order());
    if (option == kOptionHeaderFiles) header_.tracing.ReadHeaderFiles(cursor);
    if (option == kOptionFtraceFormats) header_.tracing.ReadFtraceFormats(cursor);
    if (option == kOptionEventFormats) header_.tracing.ReadEventFormats(cursor);
    if (option == kOptionKallsyms) header_.kallsyms = cursor.Take(cursor.U32());
    if (option == kOptionCmdlines) header_.saved_cmdlines = cursor.Take(cursor.U64());
  }

  void ReadBufferOption(ByteCursor& option) {
    if (header_.buffers.size() + version6_instances_.size() == kMaxTraceDatBuffers) {
      throw Error("it has too many instances");
    }
    const uint64_t offset = option.U64();
    TraceDatHeader::Buffer buffer{.name = std::string(option.CString())};
    if (header_.tracing.version == "6") {
      version6_instances_.emplace_back(offset, buffer.name);
      return;
    }
    buffer.clock = option.CString();
    buffer.page_bytes = option.U32();
    for (uint32_t count = option.U32(); count > 0; --count) {
      buffer.cpus.push_back({option.U32(), option.U64(), option.U64()});
      if (buffer.cpus.back().cpu >= limits::kCpus || buffer.cpus.size() > limits::kCpus) {
        throw Error("it has too many CPUs");
      }
    }
    FileCursor section(file_, offset, UINT64_MAX, order());
    buffer.compressed = TakeSectionStart(section);
    header_.buffers.push_back(std::move(buffer));
  }

  const InputFile& file_;
  TraceDatHeader header_;
  bool has_clock_ = false;
  std::vector<std::pair<uint64_t, std::string>> version6_instances_;
  std::set<uint64_t> sections_read_;
};

}  // namespace

TraceDatHeader ReadTraceDatHeader(const ImportJob& job) {
  try {
    return TraceDatHeaderReader(job.file).Read();
  } catch (const Error& error) {
    throw job.Failure(fmt::format("the trace.dat cannot be read: {}", error.what()));
  }
}

std::string TakeTraceDatBlock(FileCursor& cursor) {
  const uint64_t offset = cursor.offset();
  const uint32_t stored_bytes = cursor.U32();
  const uint32_t size = cursor.U32();
  std::string bytes;
  if (size <= limits::kMemberBytes) {
    ZstdStream stream;
    stream.Feed(cursor.Take(stored_bytes));
    while (bytes.size() < size && stream.AppendSome(bytes)) continue;
  }
  if (bytes.size() != size) {
    throw Error(fmt::format("what is compressed at byte {} is damaged", offset));
  }
  return bytes;
}

}  // namespace kmem
