#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <numeric>

#include "kmem/format/limits.h"
#include "kmem/format/text.h"
#include "kmem/writer/decode/ftrace_decoder.h"
#include "kmem/writer/decode/run_heap.h"
#include "kmem/writer/import/importers.h"
#include "kmem/writer/import/inferred_facts.h"
#include "kmem/writer/import/trace_dat_header.h"
#include "kmem/writer/import/trace_dat_page_size.h"

namespace kmem {
namespace {

// One CPU's pages.
class TraceDatPages {
 public:
  // With `measured_by`, the buffer's page size is not trusted, and each page gives its own length.
  TraceDatPages(const InputFile& file, const TraceDatHeader::Buffer& buffer,
                const TraceDatHeader::CpuData& data, ByteOrder order,
                const RingPageFormat* measured_by)
      : cpu_(data.cpu),
        order_(order),
        measured_by_(measured_by),
        page_bytes_(buffer.page_bytes),
        compressed_(buffer.compressed),
        left_(compressed_ ? 0 : data.size),
        cursor_(file, data.offset, compressed_ ? UINT64_MAX : data.size, order, 0) {}

  uint32_t cpu() const { return cpu_; }

  // Empty at the end. Throws Error where the data is cut or damaged.
  std::string_view Next() {
    if (measured_by_ != nullptr) return NextMeasured();
    if (!compressed_) {
      const uint64_t size = std::min<uint64_t>(left_, page_bytes_);
      left_ -= size;
      return cursor_.Take(size);
    }
    if (!counted_) left_ = cursor_.U32();
    counted_ = true;
    for (; rest_.empty() && left_ != 0; --left_) {
      chunk_ = TakeTraceDatBlock(cursor_);
      rest_ = chunk_;
    }
    const std::string_view page = rest_.substr(0, page_bytes_);
    rest_.remove_prefix(page.size());
    return page;
  }

 private:
  // The kernel zeroes the rest of a sub-buffer, which then reads as empty pages.
  std::string_view NextMeasured() {
    constexpr uint64_t kUnit = 4096;
    while (left_ != 0) {
      const uint64_t used = RingPageBytesInUse(cursor_.Peek(kUnit), *measured_by_, order_);
      const uint64_t size = std::min(left_, (used + kUnit - 1) / kUnit * kUnit);
      left_ -= size;
      const std::string_view page = cursor_.Take(size);
      if (used != measured_by_->data_offset) return page;
    }
    return {};
  }

  uint32_t cpu_;
  ByteOrder order_;
  const RingPageFormat* measured_by_;
  uint32_t page_bytes_;
  bool compressed_;
  bool counted_ = false;
  uint64_t left_;  // Bytes, or chunks if compressed.
  FileCursor cursor_;
  std::string chunk_;
  std::string_view rest_;
};

uint64_t BytesOfTraceBuffer(const TraceDatHeader::Buffer& buffer) {
  return std::accumulate(buffer.cpus.begin(), buffer.cpus.end(), uint64_t{0},
                         [](uint64_t sum, const auto& cpu) { return sum + cpu.size; });
}

uint64_t NumberInCpuStats(std::string_view stats, std::string_view label) {
  LineReader lines(stats);
  while (const auto line = lines.Next()) {
    if (line->starts_with(label)) return ParseDecimal(Trim(line->substr(label.size()))).value_or(0);
  }
  return 0;
}

class TraceDatImporter {
 public:
  explicit TraceDatImporter(const ImportJob& job)
      : job_(job),
        header_(ReadTraceDatHeader(job)),
        buffer_(ChooseBuffer()),
        collector_(job.sink),
        decoder_(*header_.tracing.ring_page, header_.tracing.byte_order, collector_,
                 [this](const Schema& schema, EventParts&) { return Announce(schema); }) {}

  void Run() {
    DescribeTarget();
    AddFormats();
    const std::optional<SymbolListing> listing = TakeSymbols();
    job_.sink.SetFacts(job_.facts);
    if (listing) job_.sink.AddSymbols(*listing);
    AddTaskNames();
    AddUnmarkedLosses(AddPages());
    collector_.Flush();
    InferMigrateTypes(announced_, job_.facts);
    NoteSkipped();
  }

 private:
  // Two instances may hold the same events, which would then count twice.
  const TraceDatHeader::Buffer& ChooseBuffer() const {
    if (header_.buffers.empty()) {
      throw job_.Failure("the trace.dat holds no binary events; record it again");
    }
    const auto& largest = *std::max_element(
        header_.buffers.begin(), header_.buffers.end(),
        [](const auto& a, const auto& b) { return BytesOfTraceBuffer(a) < BytesOfTraceBuffer(b); });
    for (const TraceDatHeader::Buffer& buffer : header_.buffers) {
      if (&buffer == &largest || BytesOfTraceBuffer(buffer) == 0) continue;
      job_.Note(
          "other_instances",
          fmt::format("only the trace.dat's largest instance, \"{}\", is imported, and not \"{}\"",
                      largest.name, buffer.name));
    }
    if (largest.page_bytes <= header_.tracing.ring_page->data_offset) {
      throw job_.Failure("the trace.dat's page size makes no sense; copy the file again");
    }
    return largest;
  }

  void DescribeTarget() {
    Target& target = job_.facts.target;
    target.byte_order = header_.tracing.byte_order;
    target.word_bits = 8 * header_.tracing.ring_page->word_bytes;
    std::vector<std::string_view> uname = Split(header_.uname, ' ');  // Linux HOST RELEASE ARCH
    if (uname.size() == 4) {
      target.hostname = uname[1];
      target.release = uname[2];
      target.arch = uname[3];
    }
    InferTraceDatPageSize(job_, header_);

    Recording& recording = job_.facts.recording;
    recording.header.emplace_back("trace.dat version", header_.tracing.version);
    if (!header_.tool_version.empty()) {
      recording.header.emplace_back("trace-cmd version", header_.tool_version);
    }
    if (!buffer_.name.empty()) recording.header.emplace_back("instance", buffer_.name);
    if (header_.unix_offset_us) recording.wall_clock = WallClock{0, *header_.unix_offset_us * 1000};
    const std::string& clock = buffer_.clock;
    if (!clock.empty()) recording.clock = clock == "mono" ? "monotonic" : clock;
    if (clock == "counter" || clock == "uptime" || clock == "x86-tsc" || clock == "ppc-tb" ||
        clock == "tsc2nsec") {
      job_.NoteClockInTicks();
    }
  }

  void AddFormats() {
    const KernelAbi abi{header_.tracing.byte_order, header_.tracing.ring_page->word_bytes};
    for (const TracingData::Format& text : header_.tracing.formats) {
      try {
        TracepointFormat format(text.system, text.text, static_cast<SchemaId>(formats_.size()),
                                abi);
        const std::string& name = format.schema().name;
        if (name == "ftrace:kernel_stack" || name == "ftrace:user_stack") {
          decoder_.AddStackFormat(text.text);
          continue;
        }
        if (format.pageblock_order()) job_.facts.target.pageblock_order = format.pageblock_order();
        formats_.push_back({format.notice()});
        decoder_.AddFormat(std::move(format));
      } catch (const Error&) {
        ++unreadable_formats_;  // It matters only if there are such events, which are counted.
      }
    }
  }

  // A trace.dat may describe every tracepoint of its kernel. Only those that occur are kept.
  bool Announce(const Schema& schema) {
    FormatUse& use = formats_[schema.id];
    if (use.announced) return true;
    use.announced = true;
    if (use.notice) job_.Note(use.notice->kind, use.notice->message);
    announced_.push_back(schema);
    job_.sink.AddSchemas({&schema, 1});
    return true;
  }

  std::optional<SymbolListing> TakeSymbols() {
    SymbolListing listing;
    try {
      listing.symbols = KernelSymbols::Parse(std::move(header_.kallsyms));
    } catch (const Error& error) {
      job_.NoteDamage(fmt::format("the trace.dat's kernel symbols are damaged: {}", error.what()));
    }
    if (listing.symbols.hidden()) {
      job_.Note("hidden_addresses",
                "the trace.dat's kernel symbols have no addresses; set kernel.kptr_restrict to 1 "
                "or less, and give that boot's /proc/kallsyms with --kallsyms");
    }
    for (const char* symbol : {"_stext", "_text"}) {
      if (const auto address = listing.symbols.AddressOf(symbol)) {
        job_.facts.target.text_anchor = {symbol, *address};
      }
    }
    return listing.symbols.empty() ? std::nullopt : std::optional(std::move(listing));
  }

  void AddTaskNames() {
    collector_.Add({0, TaskName{kUnknownPid, 0, "<idle>"}});
    LineReader lines(header_.saved_cmdlines);
    while (std::optional<std::string_view> line = lines.Next()) {
      const std::optional<uint64_t> tid = ParseDecimal(TakeWord(*line));
      if (!tid || *tid > INT32_MAX || Trim(*line) == "<...>") continue;
      collector_.Add(
          {0, TaskName{kUnknownPid, static_cast<int32_t>(*tid), std::string(Trim(*line))}});
    }
  }

  // Always reads on in the CPU that is furthest behind. Returns the time of the last record.
  uint64_t AddPages() {
    constexpr uint64_t kStackDelayNs = 10'000'000;  // Far more than from an event to its stack.
    struct Progress {
      uint64_t time_ns;
      size_t sequence;
    };
    const bool size_unknown = header_.tracing.version == "6" && !buffer_.name.empty() &&
                              MayHaveLargeSubBuffers(job_.facts.target);
    std::deque<TraceDatPages> cpus;
    RunHeap<Progress> heap;
    for (const TraceDatHeader::CpuData& data : buffer_.cpus) {
      if (data.size == 0) continue;
      heap.Push({0, cpus.size()});
      cpus.emplace_back(job_.file, buffer_, data, header_.tracing.byte_order,
                        size_unknown ? &*header_.tracing.ring_page : nullptr);
    }
    uint64_t last_ns = 0;
    while (heap.size() != 0) {
      Progress& behind = heap.top();
      if (behind.time_ns > kStackDelayNs) decoder_.Release(behind.time_ns - kStackDelayNs);
      TraceDatPages& pages = cpus[behind.sequence];
      const std::string_view page = NextPage(pages);
      if (page.empty()) {
        heap.Pop();
        continue;
      }
      behind.time_ns = decoder_.AddPage(pages.cpu(), page);
      last_ns = std::max(last_ns, behind.time_ns);
      heap.Advanced();
    }
    decoder_.ReleaseAll();
    return last_ns;
  }

  std::string_view NextPage(TraceDatPages& pages) {
    try {
      return pages.Next();
    } catch (const Error&) {
      cut_ = true;
      job_.NoteDamage(
          "the trace.dat is cut or damaged, and some CPUs' later events are missing; copy it "
          "again");
      return {};
    }
  }

  // Pages are marked where events were overwritten, though not always with a count. They are not
  // where new ones found no room, or where trace-cmd threw the oldest away to keep within its -m.
  void AddUnmarkedLosses(uint64_t end_ns) {
    std::string_view instance;
    for (const std::string& stats : header_.cpu_stats) {
      std::string_view words = stats;
      if (TakeWord(words) == "Buffer:") instance = Trim(words.substr(0, words.find('\n')));
      const auto number = [&](std::string_view label) { return NumberInCpuStats(stats, label); };
      if (instance != buffer_.name || number("CPU:") >= limits::kCpus) continue;
      const auto cpu = static_cast<uint32_t>(number("CPU:"));
      const auto add = [&](uint64_t time_ns, uint64_t count, uint64_t known) {
        if (count > known) collector_.Add({time_ns, Loss{cpu, count - known}});
      };
      const FtraceDecoder::CpuCounts held = decoder_.counts(cpu);
      const uint64_t first_ns = held.first_ns.value_or(end_ns);
      add(end_ns, number("dropped events:") + number("commit overrun:"), 0);
      add(held.last_uncounted_loss_ns.value_or(first_ns), number("overrun:"), held.counted_losses);
      // Damage has its own notice, and may lie anywhere.
      if (!cut_ && decoder_.counts().damaged_pages == 0) {
        add(first_ns, number("entries:") + number("read events:"), held.records);
      }
    }
  }

  void NoteSkipped() const {
    const FtraceDecoder::Counts& counts = decoder_.counts();
    if (counts.damaged_pages != 0 || counts.malformed_records != 0) {
      job_.NoteDamage(
          fmt::format("{} pages and {} events of the trace.dat are damaged, and are left out",
                      counts.damaged_pages, counts.malformed_records));
    }
    if (counts.unknown_records != 0) {
      job_.Note(unreadable_formats_ != 0 ? kInputDamaged : "unknown_records",
                fmt::format("{} events have no readable format in the trace.dat, and are left out",
                            counts.unknown_records));
    }
    if (counts.stray_stacks != 0) job_.NoteStrayStacks(counts.stray_stacks);
  }

  struct FormatUse {
    std::optional<Notice> notice;
    bool announced = false;
  };

  const ImportJob& job_;
  TraceDatHeader header_;
  const TraceDatHeader::Buffer& buffer_;
  Collector collector_;
  FtraceDecoder decoder_;
  std::vector<FormatUse> formats_;  // By schema id.
  std::vector<Schema> announced_;
  uint64_t unreadable_formats_ = 0;
  bool cut_ = false;
};

}  // namespace

bool StartsAsTraceDat(std::string_view start) { return start.starts_with(TracingData::kMagic); }

void ImportTraceDat(const ImportJob& job) { TraceDatImporter(job).Run(); }

}  // namespace kmem
