#include "kmem/writer/decode/ftrace_decoder.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kmem/format/bytes.h"
#include "kmem/format/limits.h"
#include "kmem/writer/decode/record_sorter.h"

namespace kmem {
namespace {

// Every entry starts with common_type, common_flags, common_preempt_count and common_pid.
constexpr size_t kFtraceCommonBytes = 8;
constexpr size_t kFtraceContexts = 4;

// Task, softirq, hardirq or NMI: each can interrupt only those before it.
size_t FtraceContextOf(std::string_view payload) {
  const auto flags = static_cast<uint8_t>(payload[2]);
  if ((flags & 0x40) != 0) return 3;
  if ((flags & 0x08) != 0) return 2;
  return (flags & 0x10) != 0 ? 1 : 0;
}

struct StackEntryFormat {
  bool user = false;
  uint32_t frames_offset = 0;
  // That of a kernel stack's depth, which old kernels lack, or of a user stack's process.
  std::optional<uint32_t> number_offset;
};

}  // namespace

struct FtraceDecoder::State {
  // The sorter's tags are a CPU and one of these.
  static constexpr uint32_t kLossTag = 1U << 31;    // The bytes are the count, or none.
  static constexpr uint32_t kStacksTag = 1U << 30;  // A payload, its frames and a Trailer.

  struct Trailer {
    int32_t pid = kUnknownPid;
    uint32_t kernel_frames = 0;
    uint32_t user_frames = 0;
  };
  // The latest event of a context, which its stacks may yet follow.
  struct Waiting {
    uint64_t time_ns = 0;
    std::string bytes;  // Empty if there is none.
    Trailer trailer;
  };
  using CpuWaiting = std::array<Waiting, kFtraceContexts>;
  struct EntryType {
    std::unique_ptr<TracepointFormat> event;
    std::optional<StackEntryFormat> stack;
  };

  State(const RingPageFormat& format, ByteOrder byte_order, Collector& into, Inspector inspector)
      : page_format(format),
        order(byte_order),
        collector(into),
        inspect(std::move(inspector)),
        sorter([this](const RecordSorter::Record& record) { Emit(record); }) {}

  EntryType& Declare(uint32_t type_id) {
    if (type_id > UINT16_MAX) throw Error("a tracepoint format has an ID that no record can have");
    if (type_id >= types.size()) types.resize(type_id + 1);
    return types[type_id];
  }

  void StopWaiting(uint32_t cpu, Waiting& event) {
    if (event.bytes.empty()) return;
    event.bytes.append(reinterpret_cast<const char*>(&event.trailer), sizeof event.trailer);
    sorter.Add(event.time_ns, cpu | kStacksTag, event.bytes);
    event.bytes.clear();
    event.trailer = {};
  }

  void AddRecord(uint32_t cpu, CpuWaiting& contexts, const RingRecord& record) {
    if (record.payload.size() < kFtraceCommonBytes) {
      ++counts.malformed_records;
      return;
    }
    const size_t context = FtraceContextOf(record.payload);
    const auto type_id = Load<uint16_t>(record.payload.data(), order);
    const EntryType* type = type_id < types.size() ? &types[type_id] : nullptr;
    if (type != nullptr && type->stack) {
      if (!Attach(*type->stack, record.payload, contexts[context])) ++counts.stray_stacks;
      return;
    }
    for (size_t i = context; i < kFtraceContexts; ++i) StopWaiting(cpu, contexts[i]);
    if (type == nullptr || !type->event) {
      ++counts.unknown_records;
    } else if (has_stacks) {
      contexts[context].time_ns = record.time_ns;
      contexts[context].bytes = record.payload;
    } else {
      sorter.Add(record.time_ns, cpu, record.payload);
    }
  }

  bool Attach(const StackEntryFormat& format, std::string_view entry, Waiting& event) const {
    Trailer& trailer = event.trailer;
    if (event.bytes.empty() || entry.size() < format.frames_offset ||
        entry.substr(4, 4) != std::string_view(event.bytes).substr(4, 4) ||  // common_pid
        trailer.user_frames != 0 || (!format.user && trailer.kernel_frames != 0)) {
      return false;
    }
    const size_t word = page_format.word_bytes;
    size_t depth = std::min((entry.size() - format.frames_offset) / word, limits::kStackDepth);
    if (format.number_offset) {
      const auto number = Load<uint32_t>(entry.data() + *format.number_offset, order);
      if (format.user) trailer.pid = static_cast<int32_t>(number);
      if (!format.user) depth = std::min<size_t>(depth, number);
    }
    for (size_t i = 0; i < depth; ++i) {
      const uint64_t frame =
          LoadUnsigned(entry.data() + format.frames_offset + i * word, word, order);
      if (frame == AllOnes(word)) break;  // Kernels before 5.2 end a stack so.
      if (frame == 0) continue;
      event.bytes.append(reinterpret_cast<const char*>(&frame), sizeof frame);
      ++(format.user ? trailer.user_frames : trailer.kernel_frames);
    }
    return true;
  }

  void Emit(const RecordSorter::Record& record) {
    const uint32_t cpu = record.tag & ~(kLossTag | kStacksTag);
    std::string_view bytes = record.bytes;
    if ((record.tag & kLossTag) != 0) {
      Loss loss{.cpu = cpu};
      if (!bytes.empty()) loss.count = Load<uint64_t>(bytes.data(), kHostByteOrder);
      collector.Add({record.time_ns, loss});
      return;
    }
    Trailer trailer;
    if ((record.tag & kStacksTag) != 0) {
      bytes.remove_suffix(sizeof trailer);
      std::memcpy(&trailer, bytes.data() + bytes.size(), sizeof trailer);
    }
    TakeTrailingFrames(bytes, trailer.user_frames, parts.user_stack);
    TakeTrailingFrames(bytes, trailer.kernel_frames, parts.kernel_stack);
    const TracepointFormat& format = *types[Load<uint16_t>(bytes.data(), order)].event;
    if (!format.Decode(bytes, parts)) {
      ++counts.malformed_records;
      return;
    }
    parts.time_ns = record.time_ns;
    parts.cpu = cpu;
    parts.task = {trailer.pid, format.CommonPid(bytes)};
    if (!inspect || inspect(format.schema(), parts)) collector.Add(format.schema(), parts.View());
  }

  RingPageFormat page_format;
  ByteOrder order;
  Collector& collector;
  Inspector inspect;
  RecordSorter sorter;
  std::vector<EntryType> types;  // By common_type.
  bool has_stacks = false;
  std::map<uint32_t, CpuWaiting> waiting;
  EventParts parts;
  Counts counts;
  std::map<uint32_t, CpuCounts> cpu_counts;
};

FtraceDecoder::FtraceDecoder(const RingPageFormat& page_format, ByteOrder order,
                             Collector& collector, Inspector inspect)
    : state_(std::make_unique<State>(page_format, order, collector, std::move(inspect))) {}

FtraceDecoder::~FtraceDecoder() = default;

void FtraceDecoder::AddFormat(TracepointFormat format) {
  State::EntryType& type = state_->Declare(format.type_id());
  type.event = std::make_unique<TracepointFormat>(std::move(format));
}

void FtraceDecoder::AddStackFormat(std::string_view text) {
  const TracepointFormat format("ftrace", text, 0, {state_->order, state_->page_format.word_bytes});
  StackEntryFormat stack{.user = format.schema().name == "ftrace:user_stack"};
  for (const FormatField& field : ParseFormatFields(text)) {
    if (field.name == "caller") stack.frames_offset = field.offset;
    if (field.name == (stack.user ? "tgid" : "size")) stack.number_offset = field.offset;
  }
  if (stack.number_offset.value_or(0) + 4 > stack.frames_offset) {
    throw Error(format.schema().name + " is not the format of a stack");
  }
  state_->Declare(format.type_id()).stack = stack;
  state_->has_stacks = true;
}

uint64_t FtraceDecoder::AddPage(uint32_t cpu, std::string_view page) {
  State& state = *state_;
  State::CpuWaiting& contexts = state.waiting[cpu];
  RingPageReader reader(page, state.page_format, state.order);
  const auto stop_waiting = [&] {
    for (State::Waiting& event : contexts) state.StopWaiting(cpu, event);
  };
  CpuCounts& cpu_counts = state.cpu_counts[cpu];
  if (!cpu_counts.first_ns) cpu_counts.first_ns = reader.time_ns();
  if (reader.missed_events()) {
    stop_waiting();
    const std::optional<uint64_t> count = reader.missed_count();
    cpu_counts.counted_losses += count.value_or(0);
    if (!count) cpu_counts.last_uncounted_loss_ns = reader.time_ns();
    state.sorter.Add(reader.time_ns(), cpu | State::kLossTag,
                     count ? std::string_view(reinterpret_cast<const char*>(&*count), sizeof *count)
                           : std::string_view());
  }
  for (RingRecord record; reader.Next(record); ++cpu_counts.records) {
    state.AddRecord(cpu, contexts, record);
  }
  if (reader.damaged()) {
    stop_waiting();
    ++state.counts.damaged_pages;
  }
  return reader.time_ns();
}

void FtraceDecoder::Release(uint64_t watermark_ns) {
  for (auto& [cpu, contexts] : state_->waiting) {
    for (State::Waiting& event : contexts) {
      if (event.time_ns <= watermark_ns) state_->StopWaiting(cpu, event);
    }
  }
  state_->sorter.Release(watermark_ns);
}

const FtraceDecoder::Counts& FtraceDecoder::counts() const { return state_->counts; }

FtraceDecoder::CpuCounts FtraceDecoder::counts(uint32_t cpu) const {
  const auto found = state_->cpu_counts.find(cpu);
  return found != state_->cpu_counts.end() ? found->second : CpuCounts{};
}

}  // namespace kmem
