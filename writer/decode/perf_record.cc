#include "kmem/writer/decode/perf_record.h"

#include <linux/perf_event.h>

#include <algorithm>
#include <array>
#include <bit>

#include "kmem/format/error.h"
#include "kmem/format/limits.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// Newer than some of the kernel headers that we build with.
constexpr uint64_t kPerfSampleWeightStruct = 1 << 24;
constexpr uint64_t kPerfFormatLost = 1 << 4;
constexpr uint64_t kPerfBranchHardwareIndex = 1 << 17;
constexpr uint64_t kPerfBranchCounters = 1 << 19;
constexpr uint16_t kPerfMiscMmapBuildId = 1 << 14;

constexpr uint64_t kPerfSampleAnyWeight = PERF_SAMPLE_WEIGHT | kPerfSampleWeightStruct;
constexpr uint64_t kPerfSampleTail =
    kPerfSampleAnyWeight | PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_PHYS_ADDR;

uint32_t WordsFor(uint64_t bits, uint64_t mask) {
  return static_cast<uint32_t>(std::popcount(bits & mask));
}

// Like ByteCursor, but it reads zeros past the end and is asked afterwards: a sample that is too
// short is counted, and must not cost an exception.
class SampleCursor {
 public:
  SampleCursor(std::string_view bytes, ByteOrder order) : rest_(bytes), order_(order) {}

  bool overran() const { return overran_; }

  std::string_view Take(uint64_t count, uint64_t each = 1) {
    if (count > rest_.size() || count * each > rest_.size()) {
      overran_ = true;
      return {};
    }
    const std::string_view taken(rest_.data(), static_cast<size_t>(count * each));
    rest_.remove_prefix(taken.size());
    return taken;
  }
  template <typename T = uint64_t>
  T Read() {
    const std::string_view bytes = Take(sizeof(T));
    return bytes.empty() ? 0 : Load<T>(bytes.data(), order_);
  }

 private:
  std::string_view rest_;
  ByteOrder order_;
  bool overran_ = false;
};

void SkipReadValues(uint64_t format, SampleCursor& cursor) {
  const uint64_t members = (format & PERF_FORMAT_GROUP) != 0 ? cursor.Read() : 1;
  cursor.Take(WordsFor(format, PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING), 8);
  cursor.Take(members, uint64_t{8} * (1 + WordsFor(format, PERF_FORMAT_ID | kPerfFormatLost)));
}

void SkipRegisters(uint64_t mask, SampleCursor& cursor) {
  if (cursor.Read() != PERF_SAMPLE_REGS_ABI_NONE) cursor.Take(WordsFor(mask, mask), 8);
}

// What follows the raw payload. Bit fields are declared in reverse on big-endian kernels, so each
// word means the same once it is swapped whole.
void ReadSampleTail(const PerfAttr& attr, SampleCursor& cursor, PerfSample& sample) {
  const auto has = [&](uint64_t bit) { return (attr.sample_type & bit) != 0; };
  if (has(PERF_SAMPLE_BRANCH_STACK)) {
    const uint64_t branches = cursor.Read();
    cursor.Take(WordsFor(attr.branch_sample_type, kPerfBranchHardwareIndex), 8);
    cursor.Take(branches, (attr.branch_sample_type & kPerfBranchCounters) != 0 ? 32 : 24);
  }
  if (has(PERF_SAMPLE_REGS_USER)) SkipRegisters(attr.sample_regs_user, cursor);
  if (has(PERF_SAMPLE_STACK_USER) && !cursor.Take(cursor.Read()).empty()) cursor.Read();
  if (has(kPerfSampleAnyWeight)) sample.weight = cursor.Read();
  if (has(kPerfSampleWeightStruct)) {
    sample.weight2 = sample.weight >> 32 & 0xffff;
    sample.weight3 = sample.weight >> 48;
    sample.weight &= 0xffffffff;
  }
  if (has(PERF_SAMPLE_DATA_SRC)) sample.data_src = cursor.Read();
  if (has(PERF_SAMPLE_TRANSACTION)) cursor.Read();
  if (has(PERF_SAMPLE_REGS_INTR)) SkipRegisters(attr.sample_regs_intr, cursor);
  if (has(PERF_SAMPLE_PHYS_ADDR)) sample.phys_addr = cursor.Read();
}

struct SampleMember {
  const char* name;
  uint64_t sample_bits;  // Any of them records it.
  uint64_t PerfSample::*member;
  bool is_pointer;
};

constexpr std::array<SampleMember, 8> kSampleMembers = {{
    {"ip", PERF_SAMPLE_IP, &PerfSample::ip, true},
    {"addr", PERF_SAMPLE_ADDR, &PerfSample::addr, true},
    {"phys_addr", PERF_SAMPLE_PHYS_ADDR, &PerfSample::phys_addr, true},
    {"period", PERF_SAMPLE_PERIOD, &PerfSample::period, false},
    {"weight", kPerfSampleAnyWeight, &PerfSample::weight, false},
    {"weight2", kPerfSampleWeightStruct, &PerfSample::weight2, false},
    {"weight3", kPerfSampleWeightStruct, &PerfSample::weight3, false},
    {"data_src", PERF_SAMPLE_DATA_SRC, &PerfSample::data_src, false},
}};

// A fixed period is in the attr, and perf then leaves it out of the samples.
uint64_t KnownSampleBits(const PerfAttr& attr) {
  return attr.sample_type | (attr.sample_period != 0 ? uint64_t{PERF_SAMPLE_PERIOD} : 0);
}

// Adds to `stack`, unless it is null, the frames before the next marker or zero, and returns where
// that is. A deep stack is most of a sample, so the copy is kept out of the loop.
const char* AppendPlainFrames(const char* at, const char* end, ByteOrder order,
                              std::vector<uint64_t>* stack) {
  std::array<uint64_t, 128> frames;  // NOLINT(*-member-init)
  size_t count = frames.size();
  while (count == frames.size()) {
    const size_t most = std::min(frames.size(), static_cast<size_t>(end - at) / 8);
    for (count = 0; count < most; ++count, at += 8) {
      frames[count] = Load<uint64_t>(at, order);
      if (frames[count] - 1 >= PERF_CONTEXT_MAX - 1) break;
    }
    if (stack != nullptr && count != 0) {
      stack->insert(stack->end(), frames.begin(), frames.begin() + count);
    }
  }
  return at;
}

int32_t TakePid(ByteCursor& cursor) { return static_cast<int32_t>(cursor.U32()); }

Mapping ParseMappingRecord(const PerfRecordHeader& header, ByteCursor& cursor) {
  Mapping mapping;
  mapping.pid = TakePid(cursor);
  cursor.U32();  // The thread.
  mapping.start = cursor.U64();
  mapping.length = cursor.U64();
  mapping.file_offset = cursor.U64();
  mapping.protection = (header.misc & PERF_RECORD_MISC_MMAP_DATA) != 0 ? 1 : 1 | 4;
  if (header.type == PERF_RECORD_MMAP2) {
    if ((header.misc & kPerfMiscMmapBuildId) != 0) {
      const std::string_view id = cursor.Take(24);
      mapping.object_id = HexBytes(id.substr(4, static_cast<uint8_t>(id.front())));
    } else {
      mapping.device = uint64_t{cursor.U32()} << 32;
      mapping.device |= cursor.U32();
      mapping.inode = cursor.U64();
      cursor.U64();  // The inode's generation.
    }
    mapping.protection = cursor.U32() & 7;
    cursor.U32();  // MAP_* flags.
  }
  mapping.path = cursor.CString();
  return mapping;
}

HistoryRecord ParseTaskChange(uint32_t type, std::optional<uint64_t> time_ns, ByteCursor& cursor) {
  TaskFork fork;
  fork.pid = TakePid(cursor);
  fork.parent_pid = TakePid(cursor);
  fork.tid = TakePid(cursor);
  fork.parent_tid = TakePid(cursor);
  if (!time_ns) time_ns = cursor.remaining() >= 8 ? cursor.U64() : 0;
  if (type == PERF_RECORD_FORK) return {*time_ns, fork};
  return {*time_ns, TaskExit{fork.pid, fork.tid}};
}

}  // namespace

PerfAttr ParsePerfAttr(std::string_view bytes, ByteOrder order) {
  if (bytes.size() < PERF_ATTR_SIZE_VER0) throw Error("an event's attributes are too short");
  const auto member = [&](size_t offset, size_t size) {
    return offset + size <= bytes.size() ? LoadUnsigned(bytes.data() + offset, size, order) : 0;
  };
  // Big-endian compilers fill each byte of a bit field from its top.
  const auto flag = [&](unsigned bit) {
    const unsigned shift = order == ByteOrder::kBig ? 7 - bit % 8 : bit % 8;
    return (member(40 + bit / 8, 1) >> shift & 1) != 0;
  };
  constexpr unsigned kFreq = 10;
  constexpr unsigned kSampleIdAll = 18;
  constexpr unsigned kUseClockId = 25;
  constexpr unsigned kWriteBackward = 27;

  PerfAttr attr;
  attr.type = static_cast<uint32_t>(member(0, 4));
  attr.config = member(8, 8);
  attr.sample_period = flag(kFreq) ? 0 : member(16, 8);
  attr.sample_type = member(24, 8);
  attr.read_format = member(32, 8);
  attr.sample_id_all = flag(kSampleIdAll);
  attr.write_backward = flag(kWriteBackward);
  attr.branch_sample_type = member(72, 8);
  attr.sample_regs_user = member(80, 8);
  if (flag(kUseClockId)) attr.clock_id = static_cast<int32_t>(member(92, 4));
  attr.sample_regs_intr = member(96, 8);
  return attr;
}

PerfRecordParser::PerfRecordParser(const PerfAttr& attr, ByteOrder order)
    : attr_(attr), order_(order) {
  const auto position = [&](uint64_t bit, uint64_t before_in_sample, uint64_t after_in_others) {
    if ((attr.sample_type & bit) == 0) return Position{};
    return Position{8 + 8 * WordsFor(attr.sample_type, before_in_sample),
                    attr.sample_id_all ? 8 + 8 * WordsFor(attr.sample_type, after_in_others) : 0};
  };
  constexpr uint64_t kBeforeTime = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID;
  constexpr uint64_t kBeforeId = kBeforeTime | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
  constexpr uint64_t kAfterId = PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;
  task_ = position(PERF_SAMPLE_TID, PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP,
                   PERF_SAMPLE_TIME | PERF_SAMPLE_ID | kAfterId);
  time_ = position(PERF_SAMPLE_TIME, kBeforeTime, PERF_SAMPLE_ID | kAfterId);
  id_ = position(PERF_SAMPLE_IDENTIFIER, 0, 0);
  if (id_.in_sample == 0) id_ = position(PERF_SAMPLE_ID, kBeforeId, kAfterId);
  cpu_ = position(PERF_SAMPLE_CPU, kBeforeId | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID,
                  PERF_SAMPLE_IDENTIFIER);
}

[[gnu::flatten]] bool PerfRecordParser::ParseSample(std::string_view record,
                                                    PerfSample& sample) const {
  const uint64_t type = attr_.sample_type;
  const auto has = [type](uint64_t bit) { return (type & bit) != 0; };
  sample = PerfSample{.period = attr_.sample_period};
  sample.cpumode = Load<uint16_t>(record.data() + 4, order_) & PERF_RECORD_MISC_CPUMODE_MASK;

  SampleCursor cursor(record.substr(PerfRecordHeader::kBytes), order_);
  if (has(PERF_SAMPLE_IDENTIFIER)) cursor.Read();
  if (has(PERF_SAMPLE_IP)) sample.ip = cursor.Read();
  if (has(PERF_SAMPLE_TID)) {
    sample.pid = static_cast<int32_t>(cursor.Read<uint32_t>());
    sample.tid = static_cast<int32_t>(cursor.Read<uint32_t>());
  }
  if (has(PERF_SAMPLE_TIME)) sample.time_ns = cursor.Read();
  if (has(PERF_SAMPLE_ADDR)) sample.addr = cursor.Read();
  if (has(PERF_SAMPLE_ID)) cursor.Read();
  if (has(PERF_SAMPLE_STREAM_ID)) cursor.Read();
  if (has(PERF_SAMPLE_CPU)) {
    sample.cpu = cursor.Read<uint32_t>();
    if (sample.cpu >= limits::kCpus) sample.cpu = kUnknownCpu;
    cursor.Read<uint32_t>();
  }
  if (has(PERF_SAMPLE_PERIOD)) sample.period = cursor.Read();
  if (has(PERF_SAMPLE_READ)) SkipReadValues(attr_.read_format, cursor);
  if (has(PERF_SAMPLE_CALLCHAIN)) sample.callchain = cursor.Take(cursor.Read(), 8);
  if (has(PERF_SAMPLE_RAW)) sample.raw = cursor.Take(cursor.Read<uint32_t>());
  if (has(kPerfSampleTail)) ReadSampleTail(attr_, cursor, sample);
  return !cursor.overran();
}

void PerfRecordParser::FillContext(const PerfSample& sample, EventParts& parts) const {
  parts.time_ns = sample.time_ns;
  parts.cpu = sample.cpu;
  parts.task = {sample.pid, sample.tid};
  parts.kernel_stack.clear();
  parts.user_stack.clear();

  std::vector<uint64_t>* stack =
      sample.cpumode == PERF_RECORD_MISC_USER ? &parts.user_stack : &parts.kernel_stack;
  const char* const end = sample.callchain.data() + sample.callchain.size();
  for (const char* at = sample.callchain.data(); at != end; at += 8) {
    at = AppendPlainFrames(at, end, order_, stack);
    if (at == end) break;
    const auto marker = Load<uint64_t>(at, order_);
    if (marker == PERF_CONTEXT_KERNEL) {
      stack = &parts.kernel_stack;
    } else if (marker == PERF_CONTEXT_USER) {
      stack = &parts.user_stack;
    } else if (marker != 0) {
      stack = nullptr;  // A guest's or a hypervisor's frames, or the cookie of a deferred stack.
    }
  }
}

Schema PerfRecordParser::SampleSchema(SchemaId id, std::string name) const {
  Schema schema{.id = id, .name = std::move(name), .is_tracepoint = false};
  for (const SampleMember& member : kSampleMembers) {
    if ((KnownSampleBits(attr_) & member.sample_bits) == 0) continue;
    schema.fields.push_back({.name = member.name, .type = "u64", .is_pointer = member.is_pointer});
  }
  schema.fields.push_back({.name = "cpumode", .size = 1, .type = "u8"});
  schema.address_field = ChooseAddressField(schema.fields);
  return schema;
}

void PerfRecordParser::FillSampleValues(const PerfSample& sample, EventParts& parts) const {
  parts.values.clear();
  parts.strings.clear();
  const uint64_t known = KnownSampleBits(attr_);
  for (const SampleMember& member : kSampleMembers) {
    if ((known & member.sample_bits) != 0) parts.values.push_back(sample.*member.member);
  }
  parts.values.push_back(sample.cpumode);
}

std::optional<HistoryRecord> PerfRecordParser::ParseHistory(std::string_view record) const {
  const auto header = PerfRecordHeader::At(record.data(), order_);
  ByteCursor cursor(record.substr(PerfRecordHeader::kBytes), "a perf record", order_);
  const std::optional<uint64_t> time_ns = Time(record);
  switch (header.type) {
    case PERF_RECORD_COMM:
      return HistoryRecord{time_ns.value_or(0),
                           TaskName{TakePid(cursor), TakePid(cursor), std::string(cursor.CString()),
                                    (header.misc & PERF_RECORD_MISC_COMM_EXEC) != 0}};
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
      return ParseTaskChange(header.type, time_ns, cursor);
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
      return HistoryRecord{time_ns.value_or(0), ParseMappingRecord(header, cursor)};
    case PERF_RECORD_LOST:
    case PERF_RECORD_LOST_SAMPLES: {
      if (header.type == PERF_RECORD_LOST) cursor.U64();  // The event's id.
      const uint32_t cpu = Cpu(record).value_or(kUnknownCpu);
      return HistoryRecord{time_ns.value_or(0),
                           Loss{cpu < limits::kCpus ? cpu : kUnknownCpu, cursor.U64()}};
    }
    default:
      return std::nullopt;
  }
}

}  // namespace kmem
